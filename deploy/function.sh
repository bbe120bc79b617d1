# shellcheck shell=bash
# The function: its rules, its source, its variables and its Cloud Run service.

CONCURRENCY=32
TIMEOUT_SECONDS=300 # a task takes at most 120 s
BUILD_FAILED='[Bb]uild failed'
BUILD_LOG_URL='https://[^] ]*cloud-build[^] ]*'
BUILD_RETRY_DELAYS='60 120' # between three builds

find_function() {
  local name region owner digest queue_location bucket
  local labels=metadata.labels.managed-by,metadata.labels.setup,metadata.labels.queue-location
  labels+=,metadata.labels.state-bucket
  function_exists=false deployed_digest='' deployed_queue_location='' deployed_bucket=''
  if $dry_run; then function_exists=$destroying; fi
  is_enabled run || return 0
  query_gcloud run services list --format="value(metadata.name,region,$labels)"
  while read -r name region owner digest queue_location bucket; do
    [[ $name == "$SERVICE_NAME" ]] || continue
    [[ $owner == "$MANAGED_BY" ]] ||
      exit_with_error "Service $name in $region was not created by deploy.sh. Set SERVICE_NAME."
    [[ $region == "$LOCATION" ]] ||
      exit_with_error "$name is in $region. To move it, first --destroy with LOCATION=$region."
    function_exists=true deployed_digest=$digest deployed_queue_location=$queue_location
    deployed_bucket=$bucket
  done <<<"$output"
}

check_rules() {
  local python report
  for python in ${PYTHON:+"$PYTHON"} "$root/.venv/bin/python" python3; do
    PYTHONPATH=$root "$python" -B -P -c 'import profiler.config.rules_file' >/dev/null 2>&1 ||
      continue
    report=$(PYTHONPATH=$root "$python" -B -P "$root/deploy/check_rules.py" "$rules_file" \
      "$scan_projects" "$scan_regions" "$export_datasets" "$CATALOG_PUBLISHING" 2>&1) ||
      exit_with_error 'Nothing was changed. Fix the rules file:' "$report"
    log_info "Checked the rules in $rules_file"
    [[ -z $report ]] || log_info "$report"
    return
  done
  log_info "The rules in $rules_file were NOT checked."
  log_info 'The check needs Python 3.14 or later with msgspec. Set PYTHON, or run make demo once.'
}

# Stages a copy, so that any rules file can be uploaded as profiler.toml.
stage_source() {
  log_info "Taking the rules from $rules_file"
  run_local_command mkdir "$temp_directory/source"
  run_local_command cp -RL "$root/main.py" "$root/requirements.txt" "$root/.gcloudignore" \
    "$root/profiler" "$temp_directory/source"
  run_local_command cp "$rules_file" "$temp_directory/source/profiler.toml"
}

# Prints the digest of the sha256sum lines of the package's deployed files, in byte order.
# main.py is excluded because an installed `profiler doctor` has no copy to compare.
print_source_digest() (
  cd "$root" &&
    find -L profiler -type f -name '*.py' ! -path 'profiler/cli/*' ! -path 'profiler/sandbox/*' \
      ! -path profiler/__main__.py | LC_ALL=C sort | {
      set --
      while IFS= read -r file; do set -- "$@" "$file"; done
      compute_sha256 "$@"
    } | compute_sha256
)

# Sets $setup_digest from every input of the grants and the supporting resources.
compute_setup_digest() {
  local alert
  setup_digest=$({
    printf '%s\n' "$accounts" "$datasets" "$export_datasets" "$CATALOG_PUBLISHING" "$channels" \
      "$SWEEP_SCHEDULE" "$sink_parents" "$queues" "$RUNS_PER_MINUTE" "$QUEUE_LOCATION"
    cat "$PERMISSIONS" "$root/deploy/sink.filter" "$root/deploy/bucket-lifecycle.json"
    for alert in $ALERTS; do cat "$root/deploy/alerts/$alert.json"; done
  } | compute_sha256)
  setup_digest=${setup_digest:0:32} # a label's value has at most 63 characters
}

# Sets $variables, and $shared_variables to the subset that the profiler command also needs.
list_variables() {
  local parent=projects/$PROJECT_ID/locations/$QUEUE_LOCATION source rules job=off
  shared_variables="PROJECT_ID=$PROJECT_ID;SA_DATAFORM=$accounts"
  shared_variables+=";PROFILER_STATE_BUCKET=$PROFILER_STATE_BUCKET"
  shared_variables+=";PROFILER_STEP_QUEUE=$parent/queues/$step_queue"
  shared_variables+=";PROFILER_RUN_QUEUE=$parent/queues/$run_queue"
  shared_variables+=";PROFILER_URL=$url;PROFILER_INVOKER=$invoker"
  shared_variables+=";PROFILER_PACED_REGIONS=${paced_regions// /,}"
  shared_variables+=";PROFILER_RUNS_PER_MINUTE=$RUNS_PER_MINUTE"

  source=$(print_source_digest)
  rules=$(compute_sha256 <"$rules_file")
  [[ $SWEEP_SCHEDULE == off ]] || job=$parent/jobs/$sweep_job
  derive_event_source_names
  variables="$shared_variables;PROFILER_CONFIG=profiler.toml;THREADS=$CONCURRENCY"
  variables+=';LOG_EXECUTION_ID=false' # if true, concurrent log entries share a line
  variables+=";PROFILER_SOURCE_SHA256=${source%% *};PROFILER_RULES_SHA256=${rules%% *}"
  variables+=";PROFILER_TRIGGER=$TRIGGER;PROFILER_EVENTARC_TRIGGER=$trigger_name"
  variables+="${sink_names:+;PROFILER_SINKS=${sink_names// /,}};PROFILER_SWEEP_JOB=$job"
}

# deploy_function [FLAG]
deploy_function() {
  local labels=managed-by=$MANAGED_BY,queue-location=$QUEUE_LOCATION
  list_variables
  compute_setup_digest
  log_info "Building and deploying $SERVICE_NAME, which takes a few minutes"
  # ^;^ makes gcloud split at semicolons, which preserves the commas in SA_DATAFORM.
  build_and_deploy "$SERVICE_NAME" --region="$LOCATION" --source="$temp_directory/source" \
    --function=main --base-image="$BASE_IMAGE" --service-account="$function_account" \
    --labels="$labels,setup=$setup_digest,state-bucket=$PROFILER_STATE_BUCKET" \
    --build-service-account="projects/$PROJECT_ID/serviceAccounts/$builder" \
    --ingress=internal --cpu=1 --memory=512Mi --concurrency="$CONCURRENCY" \
    --timeout="$TIMEOUT_SECONDS" --max-instances="$MAX_INSTANCES" \
    --set-env-vars="^;^$variables" ${1:+"$1"}
  # After a rollback, traffic would stay pinned to the old revision.
  apply_gcloud run services update-traffic "$SERVICE_NAME" --region="$LOCATION" --to-latest
}

build_and_deploy() {
  local delay retry_on=$PERMISSION_ERRORS fail_on=$BUILD_FAILED
  local hint='If the function did not start, its log names the invalid setting or rule.'
  if $dry_run; then apply_gcloud run deploy "$@" && return; fi
  if [[ $action == function-only ]]; then
    retry_on='' # no grant is new
    hint+=" You need roles/run.sourceDeveloper, and to act as $function_account and $builder."
  fi
  for delay in $BUILD_RETRY_DELAYS ''; do
    try_gcloud run deploy "$@" && return
    [[ $error =~ $BUILD_FAILED ]] || exit_with_gcloud_error
    # A build whose grants have not propagated fails with a generic error.
    if [[ -z $delay ]] || ! $builder_is_new; then break; fi
    log_info "The build account's roles may not have propagated. Rebuilding in $delay s."
    sleep "$delay"
  done
  hint="The build failed. Find its log with: gcloud builds list --region=$LOCATION"
  hint+=" --project=$PROJECT_ID --limit=1 --format='value(logUrl)'"
  if [[ $error =~ $BUILD_LOG_URL ]]; then hint="The build failed. Log: ${BASH_REMATCH[0]}"; fi
  exit_with_gcloud_error
}

delete_function() {
  $function_exists || return 0
  log_info "Deleting the function $SERVICE_NAME"
  apply_gcloud run services delete "$SERVICE_NAME" --region="$LOCATION"
}
