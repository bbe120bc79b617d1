#!/usr/bin/env bash
# Deploys or destroys the function and its supporting resources. See docs/deploy.md.
# Compatible with macOS's bash 3.2, so lists are strings rather than arrays.
set -euo pipefail
set -f # no globbing: accounts, datasets and schedules may contain a *

root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
source "$root/deploy/text.sh"
source "$root/deploy/gcloud.sh"
source "$root/deploy/accounts.sh"
source "$root/deploy/settings.sh"
source "$root/deploy/permissions.sh"
source "$root/deploy/grants.sh"
source "$root/deploy/bucket.sh"
source "$root/deploy/queues.sh"
source "$root/deploy/function.sh"
source "$root/deploy/events.sh"
source "$root/deploy/sweep.sh"
source "$root/deploy/alerts.sh"

APIS='artifactregistry bigquery cloudbuild cloudresourcemanager cloudtasks dataplex eventarc iam
      logging pubsub run storage'
MIN_GCLOUD_VERSION=557 # the first version with --clear-max-retry-attempts
MANAGED_BY=dataform-profiler

main() {
  read_arguments "$@"
  if [[ $action == print-filter ]]; then print_sink_filter && exit; fi
  read_settings
  init_gcloud
  $destroying || check_rules
  inspect_project
  case $action in
    deploy) deploy_all ;;
    function-only) deploy_function_only ;;
    destroy) destroy_deployment ;;
  esac
}

read_arguments() {
  local argument
  action=deploy dry_run=false destroying=false
  for argument in "$@"; do
    case $argument in
      --dry-run) dry_run=true ;;
      --destroy | --function-only | --print-filter)
        [[ $action == deploy || --$action == "$argument" ]] ||
          exit_with_error "--$action and $argument are mutually exclusive."
        action=${argument#--} ;;
      -h | --help) cat "$root/deploy/usage.txt" && exit ;;
      *) exit_with_error "Unknown argument '$argument'. See --help." ;;
    esac
  done
  [[ $action != destroy ]] || destroying=true
}

deploy_all() {
  check_parent_access
  check_channels
  stage_source
  enable_apis
  ensure_state_bucket
  ensure_queues
  ensure_accounts
  ensure_service_agents
  find_retired_queues
  sync_project_grants
  log_info 'Granting the function access to its queues and its state bucket'
  bind_bucket add "$PROFILER_STATE_BUCKET"
  bind_queues add "$queues"
  bind_invoker add
  delete_relocated_sweep
  deploy_function --no-allow-unauthenticated
  bind_roles add service run services "$SERVICE_NAME" --region="$LOCATION" --condition=None
  sync_events
  sync_sweep
  sync_alerts
  revoke_task_viewer "$queues $retired_queues"
  release_drained_queues # last: the previous revision enqueues until it is replaced
  print_next_step
}

# Accesses no IAM policy, so it fails if the setup digest differs from the deployed one.
deploy_function_only() {
  compute_setup_digest
  if $dry_run; then
    log_info 'A real run first checks that the last full deploy had these settings.'
  elif ! $function_exists; then
    exit_with_error "There is no function $SERVICE_NAME yet. Deploy without --function-only."
  elif [[ -z $deployed_bucket ]]; then
    exit_with_error 'The deployment has no state bucket yet. Deploy once without --function-only.'
  elif [[ $deployed_digest != "$setup_digest" ]]; then
    exit_with_error 'The settings, grants or alerts differ from those of the last full deploy.' \
      'Use the same settings, or deploy without --function-only. Nothing was changed.'
  fi
  check_state_bucket
  stage_source
  deploy_function
  print_next_step
}

destroy_deployment() {
  delete_alerts '' # first, or the deletions below would trigger them
  delete_relocated_sweep
  delete_sweep "$QUEUE_LOCATION"
  delete_events
  delete_function
  purge_queues
  revoke_grants
  print_retained_resources
}

# Read-only, so a failed check leaves the project unchanged.
inspect_project() {
  query_gcloud version
  if [[ $output =~ SDK\ ([0-9]+) ]] && ((BASH_REMATCH[1] < MIN_GCLOUD_VERSION)); then
    exit_with_error "gcloud ${BASH_REMATCH[1]} is too old. $MIN_GCLOUD_VERSION is the minimum."
  fi
  # This run has enabled no API yet, so API_DISABLED is permanent.
  fail_on=$API_DISABLED hint='Check PROJECT_ID, and that you are signed in (gcloud auth login).' \
    get_project_number "$PROJECT_ID"
  pubsub_agent=service-$project_number@gcp-sa-pubsub.iam.gserviceaccount.com
  url=https://$SERVICE_NAME-$project_number.$LOCATION.run.app

  query_gcloud services list --enabled --format='value(config.name)'
  enabled_apis=$output
  find_function
}

check_parent_access() {
  local parent
  for parent in $other_projects $sink_parents; do
    hint="A setting names $parent. Check its spelling, and that you may manage its IAM policy." \
      call_iam_policy query_gcloud get-iam-policy "$parent" --format='value(etag)'
  done
}

# is_enabled API: whether API was enabled before this run.
is_enabled() {
  if $dry_run; then $destroying; else has_line "$enabled_apis" "$1.googleapis.com"; fi
}

enable_apis() {
  local project apis=$APIS${channels:+ monitoring}
  [[ $SWEEP_SCHEDULE == off ]] || apis+=' cloudscheduler'
  enable_missing_apis "$PROJECT_ID" "$apis" "$enabled_apis"
  for project in $scan_projects; do
    [[ $project != "$PROJECT_ID" ]] || continue
    target=$project query_gcloud services list --enabled --format='value(config.name)'
    enable_missing_apis "$project" 'bigquery dataplex' "$output"
  done
}

# enable_missing_apis PROJECT REQUIRED ENABLED
enable_missing_apis() {
  local target=$1 api missing=''
  for api in $2; do
    has_line "$3" "$api.googleapis.com" || missing+=" $api.googleapis.com"
  done
  [[ $missing ]] || return 0
  log_info "Enabling the APIs in $target"
  # shellcheck disable=SC2086 # one argument for each API
  apply_gcloud services enable $missing
}

print_next_step() {
  local setting prefix=''
  if $dry_run; then prefix='# '; fi
  log_info 'Deployed. A new trigger or sink can take a few minutes to start delivering.'
  report_queues
  log_info 'Next, check the deployment:'
  for setting in ${shared_variables//;/ }; do
    quote_arguments "${setting#*=}"
    printf '%s\n' "${prefix}export ${setting%%=*}=$quoted"
  done
  quote_arguments "$rules_file"
  printf '%s\n' "${prefix}export PROFILER_CONFIG=$quoted" \
    "${prefix}profiler doctor --as $function_account"
}

print_retained_resources() {
  log_info 'Destroyed. These resources remain:'
  log_info "  - the state bucket, with its contents: ${managed_buckets:-none}"
  log_info '  - the scans, their results and the labels on your tables (see profiler prune --help)'
  log_info "  - the empty queues: ${purged_queues:-none}"
  log_info "  - the accounts $SERVICE_NAME, $SERVICE_NAME-invoker and $SERVICE_NAME-build,"
  log_info '    with any role that you granted manually'
  log_info "  - the custom roles $role_prefix.*, in each project that the settings named"
  log_info '  - the images in the repository cloud-run-source-deploy, and the bucket run-sources-*'
  log_info "  - the enabled APIs, and Google's service agents with their default roles"
}

main "$@"
