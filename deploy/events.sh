# shellcheck shell=bash
# Event delivery: an audit trigger, or log sinks with a topic and a trigger.
# Each existence check matches an ownership marker, so an unmanaged namesake is never modified.

CONFLICT_HINT='If it exists, this deployment does not manage it. Choose another SERVICE_NAME.'
TRIGGER_START_SECONDS=120

# Only a global audit trigger receives the jobs of US and EU datasets. A topic's trigger is
# regional, so both can coexist under one name.
derive_event_source_names() {
  local parent
  trigger_location=global
  [[ $TRIGGER == audit ]] || trigger_location=$LOCATION
  trigger_name=projects/$PROJECT_ID/locations/$trigger_location/triggers/$SERVICE_NAME
  topic=projects/$PROJECT_ID/topics/$SERVICE_NAME
  sink_names=''
  for parent in $sink_parents; do
    [[ $parent == folders/* ]] || parent=projects/$parent
    add_word sink_names "$parent/sinks/$SERVICE_NAME"
  done
}

# Creates the new event source before deleting the old one, so that a switch loses no event.
sync_events() {
  if [[ $TRIGGER == sink ]]; then
    ensure_topic
    ensure_trigger --transport-topic="$topic" \
      --event-filters=type=google.cloud.pubsub.topic.v1.messagePublished
    sync_recorded_parents "$invoker" "$SINKS_RECORD" "$sink_parents" sync_job_parent
    retire_trigger global
  else
    ensure_trigger --event-filters=type=google.cloud.audit.log.v1.written \
      --event-filters=serviceName=bigquery.googleapis.com \
      --event-filters=methodName=google.cloud.bigquery.v2.JobService.InsertJob
    retire_trigger "$LOCATION"
    sync_recorded_parents "$invoker" "$SINKS_RECORD" '' sync_job_parent
    delete_topic
  fi
}

delete_events() {
  local location
  derive_event_source_names
  clear_recorded_parents "$invoker" "$SINKS_RECORD" "$sink_parents" clear_job_parent
  for location in global "$LOCATION"; do
    if $dry_run && [[ $location != "$trigger_location" ]]; then continue; fi
    if is_enabled eventarc && trigger_exists "$location"; then delete_trigger "$location"; fi
  done
  if $dry_run && [[ $TRIGGER == audit ]]; then return; fi
  if is_enabled pubsub; then delete_topic; fi
}

# ensure_trigger CREATE_FLAGS
ensure_trigger() {
  local subscription verb=create
  log_info "Setting up the trigger $SERVICE_NAME"
  if trigger_exists "$trigger_location"; then
    verb=update
    set -- --clear-max-retry-attempts
  fi
  retry_on=$PERMISSION_ERRORS hint=$CONFLICT_HINT apply_gcloud eventarc triggers "$verb" \
    "$SERVICE_NAME" --location="$trigger_location" --service-account="$invoker" \
    --destination-run-service="$SERVICE_NAME" --destination-run-region="$LOCATION" "$@"
  # With Eventarc's default ack deadline of 10 s, a cold start causes a redelivery.
  capture_gcloud subscription eventarc triggers describe "$SERVICE_NAME" \
    --location="$trigger_location" --format='value(transport.pubsub.subscription)'
  apply_gcloud pubsub subscriptions update "$subscription" --ack-deadline="$TIMEOUT_SECONDS"
}

trigger_exists() {
  is_listed "$SERVICE_NAME"$'\t'"$SERVICE_NAME" eventarc triggers list --location="$1" \
    --format='value(name.basename(),destination.cloudRun.service)'
}

retire_trigger() {
  trigger_exists "$1" || return 0
  log_info "Waiting $TRIGGER_START_SECONDS s for the new trigger before deleting the old one"
  sleep "$TRIGGER_START_SECONDS"
  delete_trigger "$1"
}

delete_trigger() {
  log_info "Deleting the trigger $SERVICE_NAME in $1"
  apply_gcloud eventarc triggers delete "$SERVICE_NAME" --location="$1"
}

topic_exists() {
  is_listed "$topic"$'\t'"$MANAGED_BY" pubsub topics list --format='value(name,labels.managed-by)'
}

ensure_topic() {
  topic_exists ||
    hint=$CONFLICT_HINT apply_gcloud pubsub topics create "$topic" --labels="managed-by=$MANAGED_BY"
}

delete_topic() {
  topic_exists || return 0
  log_info "Deleting the topic $SERVICE_NAME"
  apply_gcloud pubsub topics delete "$topic"
}

sync_job_parent() {
  sync_grants "$1"
  if has_word "$sink_parents" "$1"; then ensure_sink "$1"; else delete_sink "$1"; fi
}

clear_job_parent() {
  delete_sink "$1"
  revoke_parent_grants "$1"
}

sink_exists() {
  target=$1 is_listed "$SERVICE_NAME"$'\t'"pubsub.googleapis.com/$topic" \
    logging sinks list --format='value(name,destination)'
}

ensure_sink() {
  local parent=$1
  log_info "Setting up the log sink in $parent"
  render_sink_filter
  set -- "$SERVICE_NAME" "pubsub.googleapis.com/$topic" --log-filter="$rendered"
  [[ $parent != folders/* ]] || set -- "$@" --include-children
  if sink_exists "$parent"; then
    target=$parent apply_gcloud logging sinks update "$@" --no-disabled --clear-exclusions
  else
    target=$parent hint=$CONFLICT_HINT apply_gcloud logging sinks create "$@"
  fi
  bind_sink_writer add "$parent"
}

delete_sink() {
  sink_exists "$1" || return 0
  log_info "Deleting the log sink in $1"
  # In the other cases, the topic is deleted with its policy.
  if [[ $TRIGGER == sink ]] && ! $destroying; then bind_sink_writer remove "$1"; fi
  target=$1 apply_gcloud logging sinks delete "$SERVICE_NAME"
}

bind_sink_writer() {
  target=$2 capture_gcloud sink_writer logging sinks describe "$SERVICE_NAME" \
    --format='value(writerIdentity)'
  bind_roles "$1" topic pubsub topics "$topic"
}

# An account may contain three regex metacharacters: . + *. Brackets escape them without
# backslashes, which the filter's string literal would consume.
render_sink_filter() {
  local pattern=${accounts//./[.]}
  pattern=${pattern//+/[+]}
  pattern=${pattern//\*/.*}
  render_template sink.filter accounts "${pattern//,/|}"
}

print_sink_filter() {
  local LC_ALL=C
  setting_errors=''
  read_accounts
  exit_on_setting_errors
  render_sink_filter
  printf '%s\n' "$rendered"
}
