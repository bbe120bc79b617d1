# shellcheck shell=bash
# The state bucket. It is never deleted, because it records which columns are protected.
# Bucket names are global, so only the project's bucket listing proves ownership.

# Sets $buckets to those of PROJECT_ID, and $managed_buckets to those with the managed-by label.
list_buckets() {
  local name owner
  buckets='' managed_buckets=''
  query_gcloud storage buckets list --format='value(name,labels.managed-by)'
  while read -r name owner; do
    add_word buckets "$name"
    [[ $owner != "$MANAGED_BY" ]] || add_word managed_buckets "$name"
  done <<<"$output"
}

# Fails if the project's state is, or was, anywhere but in PROFILER_STATE_BUCKET.
check_state_bucket() {
  local bucket
  list_buckets
  for bucket in $deployed_bucket $managed_buckets; do
    has_word "$buckets" "$bucket" ||
      exit_with_error "The function's state bucket gs://$bucket is not in $PROJECT_ID." \
        'Restore it. To discard the state instead, run --destroy and deploy again.'
    [[ $bucket == "$PROFILER_STATE_BUCKET" ]] ||
      exit_with_error "The state is in gs://$bucket, not in gs://$PROFILER_STATE_BUCKET." \
        "Set PROFILER_STATE_BUCKET=$bucket, or move the state as docs/deploy.md describes."
  done
}

# The settings match create_bucket in profiler/clients/storage.py. gcloud 557 has no label flag on
# `create`, so a new bucket is updated too.
ensure_state_bucket() {
  local bucket_url=gs://$PROFILER_STATE_BUCKET
  local conflict="If $bucket_url exists, it belongs to another project. Set PROFILER_STATE_BUCKET."
  check_state_bucket
  log_info "Setting up the state bucket $bucket_url"
  set -- "$bucket_url" --uniform-bucket-level-access --public-access-prevention
  has_word "$buckets" "$PROFILER_STATE_BUCKET" ||
    hint=$conflict apply_gcloud storage buckets create "$@" --location="$LOCATION"
  apply_gcloud storage buckets update "$@" --update-labels="managed-by=$MANAGED_BY" \
    --lifecycle-file="$root/deploy/bucket-lifecycle.json"
}

# bind_bucket add|remove BUCKET
bind_bucket() {
  bind_roles "$1" state-bucket storage buckets "gs://$2" --condition=None
}

revoke_bucket_grants() {
  local bucket
  managed_buckets=''
  if is_enabled storage; then list_buckets; fi
  if $dry_run; then managed_buckets=$PROFILER_STATE_BUCKET; fi
  for bucket in $managed_buckets; do bind_bucket remove "$bucket"; done
}
