# shellcheck shell=bash
# The Cloud Tasks queues. None is deleted, because a deleted name cannot be reused for days.
# A run queue removed from the settings is "retired", and keeps its grants until it is empty.

paused_queues='' retired_queues='' draining_projects='' existing_queues=''

ensure_queues() {
  local queue rate thousandths=$((16 * RUNS_PER_MINUTE)) # 96% of the quota, per second
  printf -v rate '%d.%03d' $((thousandths / 1000)) $((thousandths % 1000))
  rate=${rate%0} && rate=${rate%0}
  list_queues
  ensure_queue "$step_queue" 100 200
  for queue in ${queues#"$step_queue "}; do
    ensure_queue "$queue" "$rate" $(((4 * RUNS_PER_MINUTE + 29) / 30)) # 4 per 30 of quota
  done
}

list_queues() {
  hint="If Cloud Tasks is not offered in $QUEUE_LOCATION, set QUEUE_LOCATION to a region nearby." \
    query_gcloud tasks queues list --location="$QUEUE_LOCATION" --format='value(name.basename())'
  existing_queues=$output
}

ensure_queue() {
  local queue=$1 rate=$2 concurrent=$3 verb=create
  log_info "Setting up the queue $queue"
  if has_line "$existing_queues" "$queue"; then verb=update; fi
  apply_gcloud tasks queues "$verb" "$queue" --location="$QUEUE_LOCATION" \
    --max-dispatches-per-second="$rate" --max-concurrent-dispatches="$concurrent" \
    --min-backoff=5s --max-backoff=300s --max-doublings=6 \
    --max-attempts=100 --max-retry-duration=172800s

  retry_on=NOT_FOUND \
    query_gcloud tasks queues describe "$queue" --location="$QUEUE_LOCATION" --format='value(state)'
  if [[ $output != PAUSED ]]; then
    has_word "$paused_queues" "$run_queue" || return 0
    log_info "Pausing $queue, because $run_queue is paused"
    apply_gcloud tasks queues pause "$queue" --location="$QUEUE_LOCATION"
    add_word paused_queues "$queue"
  elif $function_exists; then
    add_word paused_queues "$queue"
  else
    log_info "Resuming $queue: it was paused for a function that was deleted"
    apply_gcloud tasks queues resume "$queue" --location="$QUEUE_LOCATION"
  fi
}

# Unlike the other binding commands, those of queues take no --condition.
bind_queues() {
  local queue
  for queue in $2; do
    bind_roles "$1" queues tasks queues "$queue" --location="$QUEUE_LOCATION"
  done
}

# read_queue_policy QUEUE: sets $output to lines of member and role.
read_queue_policy() {
  query_gcloud tasks queues get-iam-policy "$1" --location="$QUEUE_LOCATION" \
    --flatten='bindings[].members' --format='value(bindings.members,bindings.role)'
}

# revoke_task_viewer QUEUES: earlier releases granted this role, and their revisions need it.
revoke_task_viewer() {
  local queue member=serviceAccount:$function_account role=roles/cloudtasks.viewer
  for queue in $1; do
    read_queue_policy "$queue"
    has_line "$output" "$member"$'\t'"$role" || continue
    apply_gcloud tasks queues remove-iam-policy-binding "$queue" --location="$QUEUE_LOCATION" \
      --member="$member" --role="$role"
  done
}

# A retired queue is identified by the function's grant on it, because its name is ambiguous.
find_retired_queues() {
  local queue project
  for queue in $existing_queues; do
    if [[ $queue != "$run_queue"-* ]] || has_word "$queues" "$queue"; then continue; fi
    read_queue_policy "$queue"
    [[ $output != *"serviceAccount:$function_account"$'\t'* ]] || add_word retired_queues "$queue"
  done
  $destroying && return
  list_draining_projects
  for project in $draining_projects; do
    hint="If $project was deleted, delete the queues $run_queue-$project-*." \
      call_iam_policy query_gcloud get-iam-policy "$project" --format='value(etag)'
  done
}

# Sets $draining_projects to the projects that only a retired queue still needs.
list_draining_projects() {
  local queue project
  draining_projects=''
  for queue in $retired_queues; do
    project=${queue#"$run_queue"-}
    project=${project%-*-*} # a region has two parts
    has_word "$scan_projects" "$project" || add_word draining_projects "$project"
  done
}

release_drained_queues() {
  local queue nonempty_queues='' projects_before=$draining_projects
  for queue in $retired_queues; do
    query_gcloud tasks list --queue="$queue" --location="$QUEUE_LOCATION" --limit=1 \
      --format='value(name)'
    if [[ $output ]]; then
      add_word nonempty_queues "$queue"
    else
      log_info "The queue $queue is empty and no longer used. Revoking its grants."
      bind_queues remove "$queue"
    fi
  done
  retired_queues=$nonempty_queues
  list_draining_projects
  [[ $draining_projects == "$projects_before" ]] || sync_project_grants
}

report_queues() {
  local queue
  for queue in $retired_queues; do
    log_info "The queue $queue was removed from the settings but still holds tasks."
    log_info '  Its grants and those of its project stay until a deploy finds it empty.'
  done
  for queue in $paused_queues; do
    log_info "The queue $queue remains paused. Its tasks wait until you run:"
    log_info "  gcloud tasks queues resume $queue --location=$QUEUE_LOCATION --project=$PROJECT_ID"
  done
}

purge_queues() {
  local queue
  purged_queues=''
  if is_enabled cloudtasks; then list_queues; fi
  find_retired_queues
  for queue in $queues $retired_queues; do
    $dry_run || has_line "$existing_queues" "$queue" || continue
    log_info "Purging the queue $queue"
    apply_gcloud tasks queues purge "$queue" --location="$QUEUE_LOCATION"
    add_word purged_queues "$queue"
  done
  [[ $purged_queues ]] ||
    log_info "There are no queues in $QUEUE_LOCATION. If they are elsewhere, set QUEUE_LOCATION."
}
