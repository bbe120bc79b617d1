# Builds a pull request into a dataset of its own, and judges it against production.
# Copy this file to .github/workflows/ in a Dataform repository. docs/ci.md describes the set-up.
name: Profile diff

on: pull_request

permissions:
  contents: read
  id-token: write
  pull-requests: write

# Runs of one pull request share a dataset, and a cancelled run might not delete its scans.
concurrency:
  group: profile-diff-${{ github.event.pull_request.number }}
  cancel-in-progress: false

jobs:
  diff:
    # A fork's pull request gets no credentials.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      PROJECT_ID: ${{ vars.PROJECT_ID }}
      PROFILER_STATE_BUCKET: ${{ vars.PROFILER_STATE_BUCKET }}
      PROFILER_CONFIG: profiler.toml
      PR_NUMBER: ${{ github.event.pull_request.number }}
      PRODUCTION_DATASET: shop
      PR_DATASET: shop_ci_${{ github.event.pull_request.number }}
      BIGQUERY_LOCATION: US
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - name: Install
        env:
          PROFILER_GIT_URL: ${{ vars.PROFILER_GIT_URL }}
        run: |
          pip install "dataform-profiler[cli] @ git+$PROFILER_GIT_URL"
          npm install --global @dataform/cli
      - id: auth
        uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.SERVICE_ACCOUNT }}

      - name: Build
        run: |
          jq -n '{projectId: env.PROJECT_ID, location: env.BIGQUERY_LOCATION}' > .df-credentials.json
          dataform run --schema-suffix "ci_$PR_NUMBER"

      - name: Profile
        # Exit code 1 means that a table failed, which the comment reports.
        run: profiler sync "$PR_DATASET" --yes --timeout 60 || test $? = 1

      - name: Compare
        id: compare
        run: |
          exit_code=0
          profiler diff "$PRODUCTION_DATASET" "$PR_DATASET" --markdown --fail-on-change \
            > "$RUNNER_TEMP/comment.md" || exit_code=$?
          echo "exit_code=$exit_code" >> "$GITHUB_OUTPUT"
          # Any other exit code means that there is no comment.
          [[ $exit_code == [014] && -s $RUNNER_TEMP/comment.md ]]

      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          MARKER: <!-- profile-diff -->
        run: |
          printf '\n%s\n' "$MARKER" >> "$RUNNER_TEMP/comment.md"
          issues="repos/$GITHUB_REPOSITORY/issues"
          comment_id=$(gh api --paginate "$issues/$PR_NUMBER/comments" --jq \
            '.[] | select(.user.login == "github-actions[bot]" and (.body | contains(env.MARKER))) | .id')
          if [[ $comment_id ]]; then
            gh api --silent --method PATCH "$issues/comments/${comment_id%%$'\n'*}" \
              --field "body=@$RUNNER_TEMP/comment.md"
          else
            gh api --silent "$issues/$PR_NUMBER/comments" --field "body=@$RUNNER_TEMP/comment.md"
          fi

      - name: Gate
        env:
          EXIT_CODE: ${{ steps.compare.outputs.exit_code }}
        run: exit "$EXIT_CODE"

      - name: Delete the scans
        if: always() && steps.auth.outcome == 'success'
        run: profiler prune --all "$PR_DATASET" --yes
