# shellcheck shell=bash
# Computes the desired grants from profiler/permissions.csv and the settings.
# A grant on a project or folder is one line: PARENT ACCOUNT ROLE [TITLE CONDITION].

PERMISSIONS=$root/profiler/permissions.csv
# Prefixes of Cloud Run's source buckets, as Google documents them for a build account.
SOURCE_BUCKETS='run-sources- gcf-v2-sources- gcf-v2-uploads-'

# list_roles KIND: sets $roles to the enabled "ACCOUNT ROLE" lines whose `on` column is KIND.
list_roles() {
  local account role on when
  roles=''
  while IFS=, read -r account role _ on when _; do
    [[ $on == "$1" ]] || continue
    [[ $when == always || ${!when} == true ]] || continue
    has_line "$roles" "$account $role" || roles+=${roles:+$'\n'}"$account $role"
  done <"$PERMISSIONS"
}

# list_role_permissions ROLE: sets $permissions to the custom role's, separated by commas.
list_role_permissions() {
  local role permission
  permissions=''
  while IFS=, read -r _ role permission _; do
    [[ $role != "$1" ]] || permissions+=${permissions:+,}$permission
  done <"$PERMISSIONS"
}

# get_account_email ACCOUNT: sets $email for a value of the `account` column.
get_account_email() {
  case $1 in
    function) email=$function_account ;;
    invoker) email=$invoker ;;
    builder) email=$builder ;;
    pubsub-agent) email=$pubsub_agent ;;
    *) exit_with_error "$PERMISSIONS names the unknown account '$1'." ;;
  esac
}

# Sets $desired_grants to the grants on all projects and folders.
list_desired_grants() {
  local parent dataset
  desired_grants=''
  add_desired_grants project "$PROJECT_ID"
  build_bucket_condition
  add_desired_grants source-buckets "$PROJECT_ID" "$condition"
  for parent in $scan_projects $draining_projects; do
    add_desired_grants scan-projects "$parent"
  done
  for parent in $job_projects; do add_desired_grants job-projects "$parent"; done
  for parent in $job_folders; do add_desired_grants job-folders "$parent"; done
  for dataset in $datasets; do
    build_dataset_condition "$dataset"
    add_desired_grants datasets "${dataset%%.*}" "$condition"
    add_desired_grants dataset-projects "${dataset%%.*}"
  done
  for dataset in $export_datasets; do
    build_dataset_condition "$dataset"
    add_desired_grants export-datasets "${dataset%%.*}" "$condition"
  done
}

# add_desired_grants KIND PARENT [CONDITION]
add_desired_grants() {
  local parent=$2 expression=${3:-} suffix=${3:+ $SERVICE_NAME $3} account role
  # A managed account needs no condition to access every dataset of a project.
  [[ $expression != *'/datasets/")' ]] || suffix=''
  list_roles "$1"
  [[ $roles ]] || return 0
  while read -r account role; do
    [[ $role == roles/* ]] || role=projects/$parent/roles/$role_prefix.$role
    if [[ $account == dataplex-agent ]]; then
      add_dataplex_grants "$parent" "$role" "$expression"
    else
      get_account_email "$account"
      add_desired_grant "$parent $email $role$suffix"
    fi
  done <<<"$roles"
}

# In its own project, an agent's default role covers reads and exports. Elsewhere the condition's
# title marks the grant as managed, because the agent is shared.
add_dataplex_grants() {
  local project title
  for project in $scan_projects $draining_projects; do
    [[ $project != "$1" ]] || continue
    title=$SERVICE_NAME.$PROJECT_ID
    [[ $project != "$PROJECT_ID" ]] || title=$SERVICE_NAME
    get_agent_email dataplex "$project"
    add_desired_grant "$1 $agent $2 $title $3"
  done
}

add_desired_grant() {
  has_line "$desired_grants" "$1" || desired_grants+=$1$'\n'
}

# Unlike a dataset ACL, a conditional project binding is independent of the dataset's lifetime,
# and can be listed for revocation.
build_dataset_condition() {
  local name=projects/${1%%.*}/datasets/
  [[ $1 != *.* ]] || name+=${1#*.}
  case $name in
    */ | *\*) condition="resource.name.startsWith(\"${name%\*}\")" ;;
    *) condition="resource.name == \"$name\" || resource.name.startsWith(\"$name/\")" ;;
  esac
}

build_bucket_condition() {
  local prefix
  condition=''
  for prefix in $SOURCE_BUCKETS; do
    condition+="${condition:+ || }resource.name.startsWith(\"projects/_/buckets/$prefix\")"
  done
}
