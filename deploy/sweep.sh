# shellcheck shell=bash
# The Cloud Scheduler job that starts the sweep.

SWEEP_DESCRIPTION='Starts the sweep of dataform-profiler.'
SWEEP_HEADERS=Content-Type=application/json,ce-specversion=1.0,ce-id=sweep
SWEEP_HEADERS+=,ce-source=dataform-profiler,ce-type=dataform-profiler.sweep

sync_sweep() {
  local verb=create headers=--headers
  if [[ $SWEEP_SCHEDULE == off ]]; then
    delete_sweep "$QUEUE_LOCATION"
    log_info 'SWEEP_SCHEDULE is off: a rebuild whose event is lost will not be profiled.'
    return
  fi
  log_info "Setting up the sweep, on the schedule $SWEEP_SCHEDULE (UTC)"
  if sweep_exists "$QUEUE_LOCATION"; then
    verb=update headers=--update-headers
    query_gcloud scheduler jobs describe "$sweep_job" --location="$QUEUE_LOCATION" \
      --format='value(state)'
    if [[ $output == PAUSED ]]; then
      log_info "The job $sweep_job is paused, and was not updated. Run this, and deploy again:"
      quote_arguments "$sweep_job" --location="$QUEUE_LOCATION" --project="$PROJECT_ID"
      log_info "  gcloud scheduler jobs resume $quoted"
      return
    fi
  fi
  # The threshold in alerts/sweep.json depends on these retry settings.
  hint=$CONFLICT_HINT apply_gcloud scheduler jobs "$verb" http "$sweep_job" \
    --location="$QUEUE_LOCATION" --description="$SWEEP_DESCRIPTION" --schedule="$SWEEP_SCHEDULE" \
    --time-zone=Etc/UTC --uri="$url/" --http-method=post "$headers=$SWEEP_HEADERS" \
    --message-body='{}' --oidc-service-account-email="$invoker" --oidc-token-audience="$url" \
    --attempt-deadline="${TIMEOUT_SECONDS}s" --max-retry-attempts=5 \
    --min-backoff=30s --max-backoff=300s
}

sweep_exists() {
  hint="If Cloud Scheduler is not offered in $1, set QUEUE_LOCATION to a region nearby." \
    is_listed "$sweep_job"$'\t'"$SWEEP_DESCRIPTION" scheduler jobs list --location="$1" \
    --format='value(name.basename(),description)'
}

delete_sweep() {
  if $dry_run && [[ $SWEEP_SCHEDULE == off ]]; then return; fi
  if is_enabled cloudscheduler && sweep_exists "$1"; then
    log_info "Deleting the sweep's job in $1"
    apply_gcloud scheduler jobs delete "$sweep_job" --location="$1"
  fi
}

# Runs before the function is updated, because only its label records the job's previous region.
delete_relocated_sweep() {
  [[ ${deployed_queue_location:-$QUEUE_LOCATION} == "$QUEUE_LOCATION" ]] ||
    delete_sweep "$deployed_queue_location"
}
