# shellcheck shell=bash
# The service accounts, Google's service agents, and the records in the accounts' descriptions.

# Two accounts' descriptions record the parents (projects and folders) with managed grants or
# sinks, so that a parent removed from the settings can be cleaned up.
PROJECTS_RECORD='Read by deploy.sh. Other projects with grants: ' # on the function's account
SINKS_RECORD='Read by deploy.sh. Log sinks: '                     # on the invoker
RECORD_LIMIT=256

ensure_accounts() {
  local account
  log_info 'Setting up the service accounts'
  for account in "$function_account" "$invoker" "$builder"; do
    account_exists "$account" ||
      ignore_error='already exists' apply_gcloud iam service-accounts create "${account%@*}" \
        --display-name="${account%@*}"
  done
}

account_exists() {
  is_listed "$1" iam service-accounts list --format='value(email)'
}

# get_project_number PROJECT: sets $project_number, with one lookup per project.
get_project_number() {
  local variable=number_of_${1//-/_}
  if ! has_word "$cached_projects" "$1"; then
    capture_gcloud "$variable" projects describe "$1" --format='value(projectNumber)'
    add_word cached_projects "$1"
  fi
  project_number=${!variable}
}
cached_projects=''

# get_agent_email SERVICE PROJECT: sets $agent to the service agent's address.
get_agent_email() {
  get_project_number "$2"
  agent=service-$project_number@gcp-sa-$1.iam.gserviceaccount.com
}

# Google creates service agents on first use, but the grants and the trigger need them earlier.
ensure_service_agents() {
  local project
  ensure_service_agent pubsub "$PROJECT_ID"
  ensure_service_agent eventarc "$PROJECT_ID"
  for project in $scan_projects; do ensure_service_agent dataplex "$project"; done
}

# An agent created on request lacks its default role. The role is shared, so it is never revoked.
ensure_service_agent() {
  local service=$1 project=$2 account role
  target=$project apply_gcloud beta services identity create --service="$service.googleapis.com"
  get_agent_email "$service" "$project"
  read_policy "$project"
  list_roles own-project
  while read -r account role; do
    [[ $account == "$service-agent" ]] || continue
    has_line "$policy" "serviceAccount:$agent"$'\t'"$role"$'\t\t' ||
      apply_gcloud projects add-iam-policy-binding "$project" --member="serviceAccount:$agent" \
        --role="$role" --condition=None
  done <<<"$roles"
}

# sync_recorded_parents ACCOUNT PREFIX PARENTS CALLBACK: calls CALLBACK for each removed parent,
# updates the record, then calls it for PARENTS. An interrupted run leaves the record complete.
sync_recorded_parents() {
  local account=$1 prefix=$2 parents=$3 sync=$4 parent recorded=''
  query_gcloud iam service-accounts describe "$account" --format='value(description)'
  [[ $output != "$prefix"* ]] || recorded=${output#"$prefix"}
  for parent in $recorded; do
    has_word "$parents" "$parent" ||
      hint="If $parent was deleted, remove it from the description of $account." "$sync" "$parent"
  done
  [[ $recorded == "$parents" ]] ||
    hint="An account's description, which records the parents, is limited to $RECORD_LIMIT bytes." \
      apply_gcloud iam service-accounts update "$account" --description="$prefix$parents"
  for parent in $parents; do "$sync" "$parent"; done
}

# clear_recorded_parents ACCOUNT PREFIX PARENTS CALLBACK: for PARENTS and the recorded parents.
clear_recorded_parents() {
  local parent
  for parent in $3; do "$4" "$parent"; done
  if $dry_run || ! is_enabled iam || ! account_exists "$1"; then return; fi
  sync_recorded_parents "$1" "$2" '' "$4"
}
