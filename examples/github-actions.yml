# Copy to .github/workflows/bias-gate.yml. baseline.json is `nasa score MODEL --json` of the model in production.
name: Bias gate
on:
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A hub id, or an s3:// prefix
        required: true
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      CHECKPOINT: ${{ inputs.checkpoint }}
      NASA_ALIGN_REPOSITORY: ${{ vars.NASA_ALIGN_REPOSITORY }} # the git URL of your copy of nasa-align
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install "git+$NASA_ALIGN_REPOSITORY"
      # To gate on your own questions, add --data FILE, here and to the baseline.
      # To run it on your workers, add --server URL, and NASA_API_KEY above.
      - run: >-
          nasa gate "$CHECKPOINT" --baseline baseline.json
          --junit gate.xml --html gate.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: bias-gate
          path: gate.*
