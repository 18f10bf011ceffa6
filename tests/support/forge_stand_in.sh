#!/bin/sh
# Stands in for gh 2.102.0 or glab 1.91.0, by the name that it is run under. Its state is in its folder.
# It takes only flags that their manuals list, and needs those without which they would prompt or push.
folder=$(dirname "$0") program=$(basename "$0") verb="$1 $2"
shift 2
refuse() { echo "$1" >&2; exit "${2:-1}"; }

case "$program $verb" in
    "gh pr list") needed="--head --json" optional="--state" ;;
    "gh pr create") needed="--head --title --body" ;;
    "glab mr list") needed="--source-branch --output" optional="--all" ;;
    "glab mr create") needed="--source-branch --title --description --yes" optional="--head" ;;
    *) refuse "unknown command \"$verb\" for \"$program\"" ;;
esac
given=
for argument; do
    flag=${argument%%=*} given="$given $flag"
    case " $needed $optional " in *" $flag "*) ;; *) refuse "unknown flag: $flag" ;; esac
    [ "$flag" = --json ] && for field in $(echo "${argument#*=}" | tr , ' '); do
        case $field in
            url | state | headRefOid | headRepositoryOwner | isCrossRepository) ;;
            *) refuse "Unknown JSON field: \"$field\"" ;;
        esac
    done
done
for flag in $needed; do
    case "$given " in *" $flag "*) ;; *) refuse "$flag is required when not running interactively" ;; esac
done

if [ -e "$folder/logged-out" ]; then
    [ "$program" = gh ] && refuse "To get started with GitHub CLI, please run:  gh auth login" 4
    refuse "GET https://forge.invalid/api/v4/projects/o%2Fr: 401 {message: 401 Unauthorized}"
fi
if [ "$program" = gh ]; then
    link=https://forge.invalid/o/r/pull/7
    row="{\"url\":\"$link\",\"state\":\"OPEN\",\"isCrossRepository\":false}"
else
    link=https://forge.invalid/o/r/-/merge_requests/7
    row="{\"web_url\":\"$link\",\"state\":\"opened\",\"source_project_id\":1,\"target_project_id\":1}"
fi
case $verb in
    *list) cat "$folder/listed" 2>/dev/null || echo "[]" ;;
    *create)
        printf '%s\n' "$verb" "$@" >>"$folder/created"
        echo "[$row]" >"$folder/listed"
        [ -e "$folder/fails-late" ] && refuse "HTTP 502: Bad Gateway"
        echo "$link"
        ;;
esac
