# shellcheck shell=bash
# Messages, lists, templates and digests.
# Functions return values in variables, because an exit inside $(...) would not stop the script.

log_info() {
  local line
  while IFS= read -r line; do
    if $dry_run; then printf '# %s\n' "$line"; else printf '%s\n' "$line" >&2; fi
  done <<<"$1"
}

exit_with_error() {
  printf 'deploy.sh: %s\n' "$@" >&2
  exit 1
}

has_line() {
  [[ $'\n'$1$'\n' == *$'\n'"$2"$'\n'* ]]
}

has_word() {
  [[ " $1 " == *" $2 "* ]]
}

# add_word VARIABLE WORD: appends WORD to a space-separated list, unless it is present.
add_word() {
  has_word "${!1}" "$2" || printf -v "$1" %s "${!1}${!1:+ }$2"
}

# render_template FILE [NAME VALUE]...: sets $rendered to deploy/FILE with each {{NAME}} replaced.
render_template() {
  local placeholder
  rendered=$(<"$root/deploy/$1")
  shift
  while (($#)); do
    placeholder="{{$1}}"
    rendered=${rendered//$placeholder/$2}
    shift 2
  done
}

# Older macOS has only shasum. Both print "DIGEST  FILE".
compute_sha256() {
  if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi
}
