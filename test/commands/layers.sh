# shellcheck shell=bash disable=SC2154
# The structure of src/: a folder uses only those below it, and no files call each other in a circle.

# The rows of the picture in docs/architecture.md, from the bottom up. Folders in one row are apart.
layers=(base 'cuda route topology' memory 'engine wire' core peer transfer p2p 'coll rma' enqueue runtime tools)

# upward_includes SRC_FOLDER
upward_includes() {
    local row folder allowed=culvert
    for row in "${layers[@]}"; do
        for folder in $row; do
            grep -rEo '^#include "[a-z0-9_]+/' "$1/$folder" | grep -Ev "\"($allowed|$folder)/$" || true
        done
        allowed+="|${row// /|}"
    done
}

# uses OBJECT...: a line "A B" for each object A that needs a function or table of B.
uses() {
    nm -A -P -g "$@" | awk '
        $3 == "U" { needs[$1 " " $2] }
        $3 ~ /^[TDRB]$/ { home[$2] = $1 }
        END { for (need in needs) { split(need, part); if (part[2] in home) print part[1], home[part[2]] } }'
}

test_no_folder_includes_a_higher_layer() {
    diff <(xargs -n 1 <<<"${layers[*]}" | sort) <(cd "$tests/../src" && printf '%s\n' */ | tr -d / | sort)
    upward_includes "$tests/../src" >out
    lacks out .
    cp -r "$tests/../src" src
    chmod -R u+w src
    echo '#include "p2p/p2p.h"' >>src/transfer/ipc.h
    upward_includes src >out
    has out 'transfer/ipc.h'
}

test_no_files_call_each_other_in_a_circle() {
    [ -f "$build/.libs/libculvert.a" ] || skip "it needs the library's objects"
    uses "$build/.libs/libculvert.a" >edges
    tsort edges >order
    # An edge turned round must make a circle.
    awk 'NR == 1 { print $2, $1 } 1' edges >with_circle
    fails tsort with_circle
    has out 'contains a loop'
}
