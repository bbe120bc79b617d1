# shellcheck shell=bash
# The alert policies of alerts/*.json, shared with the Terraform module. A log-match policy allows
# one condition only. Monitoring generates the policy names, so a user label identifies each.
# incidents: each distinct set of extracted labels is a separate alert. The text must be Markdown,
#   so the values are in a code block.
# outage: the window covers Eventarc's maximum backoff, and the duration exceeds the window, so
#   that a single burst of errors does not alert.
# sweep: Cloud Scheduler does not mark its final attempt, so a metric counts the failed ones.

ALERTS='incidents errors warnings trouble outage sweep'
CHANNEL_HINT='Check that NOTIFICATION_CHANNEL is a channel of this project.'
ALERT_PERMISSIONS_HINT='Alerts need roles/monitoring.editor. Those on logs also need'
ALERT_PERMISSIONS_HINT+=' logging.notificationRules.create, which is in roles/logging.configWriter.'
METRIC_DESCRIPTION='Failed attempts to start the sweep of dataform-profiler.'

# Validates the channels before any change, because alerts are created last.
check_channels() {
  local channel hint=$CHANNEL_HINT
  is_enabled monitoring || return 0
  for channel in $channels; do
    query_gcloud beta monitoring channels describe "$channel" --format='value(name)'
  done
}

sync_alerts() {
  local alert desired_alerts=${channels:+$ALERTS}
  [[ $SWEEP_SCHEDULE != off ]] || desired_alerts=${desired_alerts% sweep}
  delete_alerts "$desired_alerts"
  if [[ -z $channels ]]; then
    log_info 'NOTIFICATION_CHANNEL is not set: no alerts, so errors appear only in the log.'
    return
  fi
  log_info 'Setting up the alerts'
  [[ $SWEEP_SCHEDULE == off ]] || ensure_sweep_metric
  list_alerts
  for alert in $desired_alerts; do ensure_alert "$alert"; done
}

list_alerts() {
  query_gcloud monitoring policies list --format='value(name,userLabels.dataform_profiler)'
  policies=$output
}

# read_settings guarantees that no substituted value contains a quote or backslash.
ensure_alert() {
  local name label found=false separator='", "'
  local hint="$CHANNEL_HINT $ALERT_PERMISSIONS_HINT" retry_on='Cannot find metric' # a new metric
  render_template "alerts/$1.json" service_name "$SERVICE_NAME" channels "${channels// /$separator}"
  while read -r name label; do
    [[ $label == "${SERVICE_NAME}_$1" ]] || continue
    apply_gcloud monitoring policies update "$name" --policy="$rendered"
    found=true
  done <<<"$policies"
  $found || apply_gcloud monitoring policies create --policy="$rendered"
}

metric_exists() {
  is_listed "$sweep_job-failures"$'\t'"$METRIC_DESCRIPTION" logging metrics list \
    --format='value(name,description)'
}

ensure_sweep_metric() {
  local verb=create hint=$ALERT_PERMISSIONS_HINT
  if metric_exists; then verb=update; fi
  render_template alerts/sweep-failures.filter service_name "$SERVICE_NAME"
  apply_gcloud logging metrics "$verb" "$sweep_job-failures" --description="$METRIC_DESCRIPTION" \
    --log-filter="$rendered"
}

# delete_alerts KEPT_ALERTS
delete_alerts() {
  local name label listing hint=$ALERT_PERMISSIONS_HINT
  is_enabled monitoring || return 0
  list_alerts
  if $dry_run; then
    [[ $channels ]] || return 0
    listing="$quoted | awk '\$2 ~ /^${SERVICE_NAME}_/ {print \$1}'"
    printf '%s\n' "for alert in \$($listing); do"
    apply_gcloud monitoring policies delete "${VARIABLE_START}alert$VARIABLE_END"
    echo 'done'
    [[ $SWEEP_SCHEDULE != off ]] || return 0
  fi
  while read -r name label; do
    if [[ $label != "${SERVICE_NAME}_"* ]] || has_word "$1" "${label##*_}"; then continue; fi
    log_info "Deleting the alert $label"
    apply_gcloud monitoring policies delete "$name"
  done <<<"$policies"
  if ! has_word "$1" sweep && is_enabled logging && metric_exists; then
    apply_gcloud logging metrics delete "$sweep_job-failures"
  fi
}
