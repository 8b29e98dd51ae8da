# Add to .gitlab-ci.yml. It runs on your service's workers, against whatever production serves now.
# Set CHECKPOINT, NASA_URL, NASA_API_KEY (masked) and NASA_ALIGN_REPOSITORY as CI/CD variables.
# To gate on your own questions, add --data FILE.
bias-gate:
  image: python:3.11
  before_script:
    - pip install torch --index-url https://download.pytorch.org/whl/cpu
    - pip install "git+$NASA_ALIGN_REPOSITORY"
  script:
    - >-
      nasa gate "$CHECKPOINT" --server "$NASA_URL" --baseline verifier@production
      --junit gate.xml --html gate.html --markdown gate.md
  artifacts:
    when: always
    paths: [gate.html, gate.md]
    reports:
      junit: gate.xml
