# shellcheck shell=bash
# How test scripts check and count. Each has a scratch folder, which ends with it.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
log=$scratch/log
passed=0 failed=0 skipped=0

# Open MPI 5 ends some messages with a null byte in place of a line's end.
show_log() {
    tail -n 60 "$log" | tr -d '\0' | awk '{ print "      " $0 }'
}

# record NAME STATUS: counts a test, whose output is in $log. Status 77 is a skip.
record() {
    case $2 in
    0) passed=$((passed + 1)) && echo "pass  $1" ;;
    77) skipped=$((skipped + 1)) && echo "skip  $1: $(sed -n 's/^skipped: //p' "$log" | head -1)" ;;
    *) failed=$((failed + 1)) && echo "FAIL  $1 (status $2)" && show_log ;;
    esac
}

skip() {
    echo "skipped: $1"
    exit 77
}

# check NAME COMMAND...: one test, under "set -e" in an empty folder.
check() {
    (
        set -e
        cd "$(mktemp -d -p "$scratch")"
        "${@:2}"
    ) >"$log" 2>&1
    record "$1" $?
}

summarise() {
    echo "$passed passed, $failed failed, $skipped skipped"
}

# has FILE REGEX, and lacks FILE REGEX.
has() {
    grep -Eq -- "$2" "$1" || { echo "no match for: $2" && cat "$1" && false; }
}

lacks() {
    ! grep -Eq -- "$2" "$1" || { echo "a match for: $2" && cat "$1" && false; }
}

# fails COMMAND...: its output goes to the file "out".
fails() {
    ! "$@" >out 2>&1 || { echo "it succeeded: $*" && cat out && false; }
}

succeeds() {
    "$@" >out 2>&1 || { cat out && false; }
}
