# shellcheck shell=bash
# Creates the custom roles, and reconciles the IAM policies with the grants of permissions.sh.

ALREADY_REVOKED='[Pp]olicy binding.* not found'
builder_is_new=false sink_writer=''

sync_project_grants() {
  list_other_projects "$scan_projects $draining_projects"
  list_desired_grants
  sync_grants "$PROJECT_ID"
  sync_recorded_parents "$function_account" "$PROJECTS_RECORD" "$other_projects" sync_grants
}

# sync_grants PARENT: removes first, because IAM limits the number of conditional bindings.
sync_grants() {
  log_info "Setting up the roles and grants in $1"
  ensure_roles "$1"
  list_current_grants "$1"
  bind_grants remove "$1" "$current_grants" "$desired_grants"
  bind_grants add "$1" "$desired_grants" "$current_grants"
}

# A custom role can be granted only in the project that defines it.
ensure_roles() {
  local target=$1 parent role role_names='' existing verb
  while read -r parent _ role _; do
    [[ $parent != "$target" || $role == roles/* ]] || add_word role_names "$role"
  done <<<"$desired_grants"
  list_roles state-bucket
  [[ $target != "$PROJECT_ID" ]] ||
    add_word role_names "projects/$target/roles/$role_prefix.${roles#* }"
  if [[ -z $role_names ]] || has_word "$projects_with_roles" "$target"; then return; fi

  query_gcloud iam roles list --show-deleted --format='value(name,deleted)'
  existing=$output$'\n'
  for role in $role_names; do
    verb=create
    [[ $existing != *"$role"[[:space:]]* ]] || verb=update
    [[ $existing != *"$role"$'\t'True* ]] || apply_gcloud iam roles undelete "${role##*/}"
    list_role_permissions "${role##*.}"
    apply_gcloud iam roles "$verb" "${role##*/}" --title="$SERVICE_NAME: ${role##*.}" --stage=GA \
      --permissions="$permissions"
  done
  add_word projects_with_roles "$target"
}
projects_with_roles=''

# read_policy PARENT: sets $policy to lines of member, role, title and condition.
read_policy() {
  local fields=bindings.members,bindings.role,bindings.condition.title,bindings.condition.expression
  call_iam_policy query_gcloud get-iam-policy "$1" --flatten='bindings[].members' \
    --format="value($fields)"
  policy=$output
}

# list_current_grants PARENT: sets $current_grants to the grants that deploy.sh manages.
list_current_grants() {
  local member role title expression
  current_grants=''
  read_policy "$1"
  get_agent_email dataplex "$PROJECT_ID"
  while IFS=$'\t' read -r member role title expression; do
    member=${member#serviceAccount:}
    if is_managed_grant "$1" "$member" "$role" "$title"; then
      current_grants+="$1 $member $role${expression:+ $title $expression}"$'\n'
    fi
  done <<<"$policy"
  if $dry_run; then current_grants=$printed_grants; fi
}
printed_grants='' # substitutes for the policies, which a dry run cannot read

is_managed_grant() {
  local parent=$1 account=$2 role=$3 title=$4
  case "$account $title" in
    *"@gcp-sa-dataplex.iam.gserviceaccount.com $SERVICE_NAME.$PROJECT_ID") return 0 ;;
    "$agent $SERVICE_NAME") return 0 ;;
  esac
  [[ -z $title || $title == "$SERVICE_NAME" ]] || return 1
  case $account in
    "$function_account") is_listed_role "$parent" function "${role#*/roles/"$role_prefix".}" ;;
    "$invoker") is_listed_role "$parent" invoker "$role" ;;
    # Earlier releases granted run.builder, which can read every bucket.
    "$builder") [[ $role == roles/run.builder ]] || is_listed_role "$parent" builder "$role" ;;
    *) false ;;
  esac
}

# is_listed_role PARENT ACCOUNT ROLE: whether permissions.csv grants ROLE on that type of parent.
is_listed_role() {
  local account role on
  while IFS=, read -r account role _ on _; do
    [[ "$account $role" == "$2 $3" ]] || continue
    if [[ $1 == folders/* ]]; then
      [[ $on != job-folders ]] || return 0
    else
      has_word 'job-folders queues state-bucket invoker service' "$on" || return 0
    fi
  done <"$PERMISSIONS"
  return 1
}

# bind_grants add|remove PARENT GRANTS EXCLUDED: applies the parent's GRANTS not in EXCLUDED.
bind_grants() {
  local verb=$1 grant parent account role title expression condition
  while IFS= read -r grant; do
    read -r parent account role title expression <<<"$grant"
    if [[ $parent != "$2" ]] || has_line "$4" "$grant"; then continue; fi
    condition=${expression:+title=$title,expression=$expression}
    call_iam_policy apply_gcloud "$verb-iam-policy-binding" "$parent" \
      --member="serviceAccount:$account" --role="$role" --condition="${condition:-None}"
    [[ $account != "$builder" ]] || builder_is_new=true
    printed_grants+=$grant$'\n'
  done <<<"$3"
}

# bind_roles add|remove KIND GROUP SUBGROUP NAME FLAGS: the roles on one resource of that KIND.
bind_roles() {
  local verb=$1 kind=$2 group=$3 subgroup=$4 account role member ignore_error=''
  shift 4
  [[ $verb == add ]] || ignore_error=$ALREADY_REVOKED
  list_roles "$kind"
  while read -r account role; do
    [[ $role == roles/* ]] || role=projects/$PROJECT_ID/roles/$role_prefix.$role
    member=$sink_writer
    [[ $account == sink-writer ]] ||
      { get_account_email "$account" && member=serviceAccount:$email; }
    apply_gcloud "$group" "$subgroup" "$verb-iam-policy-binding" "$@" \
      --member="$member" --role="$role"
  done <<<"$roles"
}

# Tasks, events and sweeps all carry the invoker's token.
bind_invoker() {
  bind_roles "$1" invoker iam service-accounts "$invoker" --condition=None
}

revoke_grants() {
  revoke_bucket_grants
  revoke_task_viewer "$purged_queues"
  bind_queues remove "$purged_queues"
  if is_enabled iam && account_exists "$invoker"; then bind_invoker remove; fi
  clear_recorded_parents "$function_account" "$PROJECTS_RECORD" "$PROJECT_ID $other_projects" \
    revoke_parent_grants
}

revoke_parent_grants() {
  log_info "Revoking the grants in $1"
  list_current_grants "$1"
  if $dry_run; then
    list_desired_grants
    ignore_error=$ALREADY_REVOKED bind_grants remove "$1" "$desired_grants" "$current_grants"
  else
    ignore_error=$ALREADY_REVOKED bind_grants remove "$1" "$current_grants" ''
  fi
}
