# shellcheck shell=bash
# Runs gcloud with retries or, in a dry run, prints the commands.

API_DISABLED='SERVICE_DISABLED|has not been used in project'
# Transient errors: rate limits, and propagation of a new account, role or API.
TRANSIENT_ERRORS="$API_DISABLED|Unknown service account|concurrent policy changes|ABORTED"
TRANSIENT_ERRORS+='|([Ss]ervice account .*|Role .*|Queue) does not exist|UNAVAILABLE'
TRANSIENT_ERRORS+='|iam[.]serviceAccounts[.].*may not exist|RESOURCE_EXHAUSTED|Quota exceeded'
TRANSIENT_ERRORS+='|Too Many Requests|(Error|code|status)[^0-9]{1,4}429'
# Retried only where a new grant is first used. Elsewhere the caller lacks a permission.
PERMISSION_ERRORS='PERMISSION_DENIED|[Pp]ermission.* denied|does not have .*(access|permission)'
RETRY_DELAYS='10 20 30 60 120 120 120 120' # 600 s: the maximum propagation of a new log metric

# In a dry run, these delimit the name of a variable that the printed script sets.
VARIABLE_START=$'\002' VARIABLE_END=$'\003'

init_gcloud() {
  if $dry_run; then
    if [[ $action == deploy ]]; then
      log_info 'A dry run: the commands for an empty project. Retry them while IAM propagates.'
    else
      log_info 'A dry run: the commands for a complete deployment with these settings.'
    fi
    # shellcheck disable=SC2016 # for the shell that runs the output
    $destroying || echo 'temp_directory=$(mktemp -d)'
    temp_directory=${VARIABLE_START}temp_directory$VARIABLE_END
  else
    command -v gcloud >/dev/null ||
      exit_with_error 'gcloud is not installed. Use Cloud Shell, or --dry-run to see the commands.'
    temp_directory=$(mktemp -d "${TMPDIR:-/tmp}/deploy.XXXXXX")
    trap 'rm -rf "$temp_directory"' EXIT
  fi
}

# Sets $quoted to the shell-quoted arguments.
quote_arguments() {
  local word plain='^[A-Za-z0-9_./:=@,+-]+$'
  local apostrophe="'" empty="''" escaped="'\"'\"'" opening="'\"\${" closing="}\"'"
  quoted=''
  for word in "$@"; do
    if ! [[ $word =~ $plain ]]; then
      word=${word//$apostrophe/$escaped}
      word=${word//$VARIABLE_START/$opening}
      word=${word//$VARIABLE_END/$closing}
      word="'$word'"
      word=${word#"$empty"}
      word=${word%"$empty"}
    fi
    quoted+=${quoted:+ }${word:-$empty}
  done
}

run_local_command() {
  if $dry_run; then quote_arguments "$@" && printf '%s\n' "$quoted"; else "$@"; fi
}

# Runs a mutating gcloud command. A dry run prints it.
apply_gcloud() {
  call_gcloud "$@"
  if $dry_run; then printf '%s\n' "$quoted"; fi
}

# Runs a read-only gcloud command and sets $output, which is empty in a dry run.
query_gcloud() {
  output=''
  call_gcloud "$@"
}

# capture_gcloud VARIABLE COMMAND: stores output that later commands need, in a dry run too.
capture_gcloud() {
  local variable=$1
  shift
  call_gcloud "$@"
  if $dry_run; then
    printf '%s\n' "$variable=\$($quoted)"
    output=$VARIABLE_START$variable$VARIABLE_END
  fi
  [[ $output ]] || exit_with_error "No output from: $quoted" 'Run deploy.sh again in a minute.'
  printf -v "$variable" %s "$output"
}

# is_listed LINE COMMAND. Unlike `describe`, a listing cannot mistake an error for absence.
is_listed() {
  local line=$1
  shift
  query_gcloud "$@"
  if $dry_run; then $destroying; else has_line "$output" "$line"; fi
}

# call_iam_policy query_gcloud|apply_gcloud VERB PARENT FLAGS. PARENT: project id or folders/NUMBER.
call_iam_policy() {
  local runner=$1 verb=$2 parent=$3
  shift 3
  if [[ $parent == folders/* ]]; then
    "$runner" resource-manager folders "$verb" "${parent#folders/}" "$@"
  else
    "$runner" projects "$verb" "$parent" "$@"
  fi
}

# Optional variables: target, the parent if not PROJECT_ID; retry_on, fail_on and ignore_error,
# patterns of errors to retry, never to retry, or to treat as success; hint, printed on failure.
call_gcloud() {
  try_gcloud "$@" || exit_with_gcloud_error
}

# Sets $error to the last error.
try_gcloud() {
  local delay scope=--project=${target:-$PROJECT_ID}
  local pattern=$TRANSIENT_ERRORS${retry_on:+|$retry_on}
  [[ ${target:-} != folders/* ]] || scope=--folder=${target#folders/} # gcloud refuses both
  set -- gcloud "$@" "$scope" --quiet
  quote_arguments "$@"
  if $dry_run; then return; fi
  for delay in $RETRY_DELAYS ''; do
    if "$@" </dev/null 2>&1 >"$temp_directory/output" | tee "$temp_directory/error" >&2; then
      output=$(<"$temp_directory/output")
      return
    fi
    error=$(<"$temp_directory/error")
    if [[ ${ignore_error:-} && $error =~ $ignore_error ]]; then
      log_info 'Already applied.'
      return
    fi
    [[ ${fail_on:-} && $error =~ $fail_on ]] && break
    [[ $delay && $error =~ $pattern ]] || break
    log_info "Transient error (propagation or rate limit). Retrying in $delay s."
    sleep "$delay"
  done
  return 1
}

exit_with_gcloud_error() {
  local message=${hint:-} project=$PROJECT_ID api='[a-z]+[.]googleapis[.]com'
  local api_pattern="(apis/api/|service: |API \[)($api)"
  local project_pattern='(in project |on project \[)([a-z0-9-]+)'
  if [[ $error =~ $API_DISABLED && $error =~ $api_pattern ]]; then
    api=${BASH_REMATCH[2]}
    # The API must be enabled in the quota project, which may be the caller's.
    if [[ $error =~ $project_pattern ]]; then project=${BASH_REMATCH[2]}; fi
    message="Enable the API, and wait a minute: gcloud services enable $api --project=$project"
  fi
  exit_with_error "Command failed: $quoted" ${message:+"$message"} 'It is safe to rerun deploy.sh.'
}
unset target retry_on fail_on ignore_error hint # ignore inherited values
