# shellcheck shell=bash
# Reads and validates the settings, and derives the resource names.

PROJECT_FORMAT='[a-z][a-z0-9-]{4,28}[a-z0-9]'
REGION_FORMAT='[a-z]+-[a-z]+[0-9]+'
ACCOUNT_PART="[A-Za-z0-9_.+'%@*-]*" # a subset of what the function accepts
MAX_CONDITIONS=20 # IAM's limit for one role and one account in a project

read_settings() {
  local LC_ALL=C # in other locales, [a-z] can match upper case
  setting_errors=''
  : "${PROJECT_ID:=}" "${LOCATION:=}" "${SERVICE_NAME:=dataform-profiler}"
  : "${BASE_IMAGE:=python314}" "${MAX_INSTANCES:=10}" "${RUNS_PER_MINUTE:=30}"
  : "${CATALOG_PUBLISHING:=false}" "${TRIGGER:=audit}" "${SWEEP_SCHEDULE:=0 12 * * *}"

  check_setting PROJECT_ID "$PROJECT_FORMAT" 'a project id such as my-project'
  check_setting LOCATION "$REGION_FORMAT" 'a region such as us-central1'
  [[ -z ${QUEUE_LOCATION:-} ]] || check_setting QUEUE_LOCATION "$REGION_FORMAT" 'a region'
  : "${QUEUE_LOCATION:=$LOCATION}"
  # An account id has 6 to 30 characters, and the longest suffix takes 8.
  check_setting SERVICE_NAME '[a-z][a-z0-9-]{4,20}[a-z0-9]' '6 to 22 of a-z, 0-9 and -'
  check_setting BASE_IMAGE '[a-z][a-z0-9./:_-]*' 'a base image such as python314'
  check_setting MAX_INSTANCES '[1-9][0-9]{0,3}' 'a number from 1 to 9999'
  check_setting RUNS_PER_MINUTE '[1-9][0-9]{0,3}' 'a number from 1 to 9999'
  check_setting CATALOG_PUBLISHING 'true|false' 'true or false'
  check_setting TRIGGER 'audit|sink' 'audit or sink'
  check_schedule
  read_state_bucket
  read_accounts
  read_datasets
  read_scan_locations
  read_job_parents
  read_channels
  list_other_projects "$scan_projects"
  check_record_size 'DATASETS, EXPORT_DATASETS and SCAN_PROJECTS' "$PROJECTS_RECORD$other_projects"
  $destroying || find_rules_file
  exit_on_setting_errors
  derive_names
}

exit_on_setting_errors() {
  [[ -z $setting_errors ]] || exit_with_error "Invalid settings (see --help):$setting_errors"
}

derive_names() {
  local project region
  function_account=$SERVICE_NAME@$PROJECT_ID.iam.gserviceaccount.com
  invoker=$SERVICE_NAME-invoker@$PROJECT_ID.iam.gserviceaccount.com
  builder=$SERVICE_NAME-build@$PROJECT_ID.iam.gserviceaccount.com
  role_prefix=${SERVICE_NAME//-/_}
  sweep_job=$SERVICE_NAME-sweep
  step_queue=$SERVICE_NAME-steps
  run_queue=$SERVICE_NAME-runs
  queues="$step_queue $run_queue"
  paced_regions=''
  for project in $scan_projects; do
    for region in $scan_regions; do
      add_word queues "$run_queue-$project-$region"
      add_word paced_regions "$project/$region"
    done
  done
}

# Validates the schedule before any change, because the sweep's job is created last.
check_schedule() {
  local value item format='' name='[A-Za-z]{3}'
  for value in '[0-5]?[0-9]' '[01]?[0-9]|2[0-3]' '0?[1-9]|[12][0-9]|3[01]' \
    "0?[1-9]|1[0-2]|$name" "[0-7]|$name"; do
    item="([*]|($value)(-($value))?)(/[1-9][0-9]?)?"
    format+="${format:+ +}$item(,$item)*"
  done
  check_setting SWEEP_SCHEDULE "off|$format" "off, or a cron schedule such as '0 12 * * *'"
}

# The name is also stored as a label value, which allows no dot.
read_state_bucket() {
  local prefix format='[a-z0-9][a-z0-9_-]{1,61}[a-z0-9]'
  [[ -z ${PROFILER_STATE_BUCKET:-} ]] ||
    check_setting PROFILER_STATE_BUCKET "$format" 'a bucket name without gs:// or dots'
  : "${PROFILER_STATE_BUCKET:=$PROJECT_ID-dataform-profiler}"
  for prefix in $SOURCE_BUCKETS; do
    [[ $PROFILER_STATE_BUCKET != "$prefix"* ]] || $destroying ||
      add_setting_error "PROFILER_STATE_BUCKET begins with $prefix, which the build account reads."
  done
}

read_accounts() {
  read_list SA_DATAFORM "${ACCOUNT_PART}[@*]$ACCOUNT_PART" 'an e-mail address, or a pattern with *'
  accounts=${items// /,}
  $destroying || [[ ${SA_DATAFORM:-} == *[!,[:space:]]* ]] ||
    add_setting_error 'SA_DATAFORM is not set. Expected the accounts that Dataform runs as.'
}

read_datasets() {
  read_list_or "$PROJECT_ID" DATASETS "$PROJECT_FORMAT([.]([A-Za-z0-9_]+[*]?|[*]))?" \
    'project, project.dataset or project.prefix*'
  datasets=$items
  check_dataset_count DATASETS "$datasets"

  read_list EXPORT_DATASETS "${PROJECT_FORMAT}[.][A-Za-z0-9_]+" 'project.dataset'
  export_datasets=$items
  check_dataset_count EXPORT_DATASETS "$export_datasets"
}

read_scan_locations() {
  local project default_regions='us-central1 europe-west1' # for US and EU tables
  read_list SCAN_PROJECTS "$PROJECT_FORMAT" 'a project id'
  scan_projects=$PROJECT_ID
  for project in $items; do add_word scan_projects "$project"; done

  add_word default_regions "$LOCATION"
  read_list_or "$default_regions" SCAN_REGIONS "$REGION_FORMAT" 'a region such as us-central1'
  scan_regions=$items
}

read_job_parents() {
  local folder default=$PROJECT_ID
  read_list_or '' JOB_FOLDERS '(folders/)?[0-9]+' "a folder's number"
  job_folders=''
  for folder in $items; do add_word job_folders "folders/${folder#folders/}"; done

  [[ -z $job_folders ]] || default=''
  read_list_or "$default" JOB_PROJECTS "$PROJECT_FORMAT" 'a project id'
  job_projects=$items

  sink_parents=$job_projects
  for folder in $job_folders; do add_word sink_parents "$folder"; done
  check_record_size 'JOB_PROJECTS and JOB_FOLDERS' "$SINKS_RECORD$sink_parents"
  if [[ $sink_parents != "$PROJECT_ID" ]]; then
    [[ $TRIGGER == sink ]] ||
      add_setting_error 'JOB_PROJECTS and JOB_FOLDERS need TRIGGER=sink for other projects.'
    [[ ${DATASETS:-} ]] || $destroying ||
      add_setting_error 'DATASETS is not set. It is required with jobs in other projects.'
  fi
  [[ $TRIGGER == sink ]] || sink_parents=''
}

read_channels() {
  local channel
  read_list NOTIFICATION_CHANNEL "(projects/($PROJECT_ID|[0-9]+)/notificationChannels/)?[0-9]+" \
    "a channel's id, or projects/$PROJECT_ID/notificationChannels/ID"
  channels=''
  for channel in $items; do
    [[ $channel == */* ]] || channel=projects/$PROJECT_ID/notificationChannels/$channel
    add_word channels "$channel"
  done
}

# list_other_projects SCAN_PROJECTS: sets $other_projects to those with tables or scans.
list_other_projects() {
  local name
  other_projects=''
  for name in $datasets $export_datasets $1; do
    [[ ${name%%.*} == "$PROJECT_ID" ]] || add_word other_projects "${name%%.*}"
  done
}

check_record_size() {
  local excess=$((${#2} - RECORD_LIMIT))
  ((excess <= 0)) || add_setting_error "$1 name too many projects, by $excess bytes."
}

check_dataset_count() {
  local name=$1 list=$2 dataset other count
  for dataset in $list; do
    count=0
    for other in $list; do
      [[ $other != "${dataset%%.*}".* ]] || count=$((count + 1))
    done
    if ((count > MAX_CONDITIONS)); then
      add_setting_error "$name has $count datasets of ${dataset%%.*}. IAM allows $MAX_CONDITIONS."
      return
    fi
  done
}

# Resolves the rules file as the profiler command does.
find_rules_file() {
  rules_file=${PROFILER_CONFIG:-profiler.toml}
  [[ ${PROFILER_CONFIG:-} || -e $rules_file ]] || rules_file=$root/profiler.toml
  [[ $rules_file == /* ]] || rules_file=$PWD/$rules_file
  if [[ $rules_file == *[[:cntrl:]]* ]]; then
    add_setting_error 'PROFILER_CONFIG has a control character in its path.'
  elif ! [[ -f $rules_file && -r $rules_file ]]; then
    add_setting_error "PROFILER_CONFIG: cannot read the rules file $rules_file."
  fi
}

# check_setting NAME FORMAT EXPECTED
check_setting() {
  local value=${!1} format="^($2)\$"
  if [[ -z $value ]]; then
    add_setting_error "$1 is not set. Expected $3."
  elif ! [[ $value =~ $format ]]; then
    add_setting_error "$1 is '$value'. Expected $3."
  fi
}

# read_list NAME FORMAT EXPECTED: sets $items to the distinct entries, separated by spaces.
read_list() {
  local item format="^[[:space:]]*($2)[[:space:]]*\$" IFS=,
  items=''
  for item in ${!1:-}; do
    if [[ $item =~ $format ]]; then
      add_word items "${BASH_REMATCH[1]}"
    elif [[ $item == *[![:space:]]* ]]; then
      add_setting_error "$1 has '$item'. Expected $3."
    fi
  done
}

# read_list_or DEFAULT NAME FORMAT EXPECTED: a value of only commas is an error, not DEFAULT.
read_list_or() {
  read_list "$2" "$3" "$4"
  [[ -z ${!2:-} || ${!2} == *[!,[:space:]]* ]] || add_setting_error "$2 names nothing. Expected $4."
  items=${items:-$1}
}

add_setting_error() {
  setting_errors+=$'\n'"  $1"
}
