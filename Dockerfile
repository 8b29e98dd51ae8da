# The base is a Debian or Ubuntu image in which `python` is 3.11 or newer, and has pip and venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS empty
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv --without-pip /opt/nasa

FROM empty AS dependencies
# "cpu" takes PyTorch's small CPU build. Anything else takes PyPI's, which brings CUDA with it.
ARG TORCH=cpu
# An index to take torch from in place of those two.
ARG TORCH_INDEX=
COPY constraints.txt pyproject.toml ./
RUN install="python -m pip --python /opt/nasa/bin/python install --constraint constraints.txt" \
    && if [ "$TORCH" = cpu ]; then \
        $install --no-deps --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch; \
    else \
        $install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch; \
    fi \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt \
    && $install --requirement requirements.txt

FROM empty AS project
COPY . .
RUN python -m pip --python /opt/nasa/bin/python install --no-deps --root /project .

FROM ${BASE}
ARG TORCH=cpu
# The CUDA build compiles some kernels through Triton on first use, so it alone needs a C compiler at run time.
RUN if [ "$TORCH" != cpu ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --create-home --uid 1000 nasa \
    && install --directory --owner nasa /storage /cache
USER nasa
WORKDIR /home/nasa
ENV PATH=/opt/nasa/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 NASA_HOME=/home/nasa/state HF_HOME=/cache
EXPOSE 8000
ENTRYPOINT ["nasa"]
CMD ["serve", "--host", "0.0.0.0"]

# A change to the code replaces only the last layer.
COPY --from=dependencies /opt/nasa /opt/nasa
COPY --from=project /project/opt/nasa /opt/nasa
