# shellcheck shell=bash disable=SC2154
# culvert-tune. What it decides depends on timing, so test/unit/test_tune.c tests that.

tuned_names=(one_executor copy_engine_uploads eager_limit staging_limit first_use_limit tree_limit
    pipeline_size pipeline_depth segment_size peer_kernel_limit nccl)

# load_tuned FILE: what a job then runs with goes to the file "out".
load_tuned() {
    succeeds launch --tune "$1" -np 2 "$build/test/tune/parameters" show "${tuned_names[@]}"
    lacks out 'keyval|is not a parameter'
}

test_tune_writes_a_file_that_gives_the_settings_it_printed() {
    rm -rf tuned && mkdir tuned && echo old >tuned/my.conf
    OMPI_MCA_pml_culvert_pipeline_depth=3 OMPI_MCA_coll_culvert_tree_limit=100000 \
        succeeds launch -np 2 culvert-tune --seconds 3 --force --output tuned/my.conf
    has out '^culvert-tune: +[0-9]+ s of at most 3: eager_limit$'
    has out '^pml_culvert_pipeline_depth +3 +3  needs messages that are staged$'
    has out '^coll_culvert_tree_limit +100000 100000  needs several nodes$'
    [ "$(ls -A tuned)" = my.conf ]
    [ "$(head -1 tuned/my.conf)" = '# culvert-tune format 1' ]
    local name after printed=
    while read -r name _ after _; do
        printed+="${name#*_culvert_}=$(numfmt --from=iec "${after^^}") "
    done < <(grep -E '^(pml|coll)_culvert_' out)
    load_tuned tuned/my.conf
    has out "^${printed}path="
}

test_tune_measures_what_matters_between_nodes() {
    rm -f nodes.conf
    on_two_nodes culvert-tune --seconds 2 -o nodes.conf
    has nodes.conf 'with 2 ranks on 2 nodes'
    [ "$(sed -n 's/^# pml_culvert_\([a-z_]*\) .* needs .*/\1/p' nodes.conf | xargs)" = 'one_executor first_use_limit peer_kernel_limit' ]
    lacks nodes.conf '^# coll_.* needs '
}

# Users keep these files. Never change this one: a new format gets another.
test_tune_files_of_format_1_still_take_effect() {
    load_tuned "$tests/tune/format-1.conf"
    has out '^one_executor=0 .* eager_limit=16384 .* tree_limit=100000 pipeline_size=65536 '
    has out ' pipeline_depth=1 segment_size=2097152 peer_kernel_limit=4194304 nccl=0 path=eager$'
}

test_tune_replaces_no_file_unasked() {
    echo mine >culvert-tune.conf
    fails launch -np 2 culvert-tune
    has out '^culvert-tune: culvert-tune.conf exists. .* --force'
    lacks out 's of at most'
    [ "$(cat culvert-tune.conf)" = mine ]
}

test_tune_says_what_it_lacks() {
    fails launch -np 2 culvert-tune -o no/such/folder.conf
    has out '^culvert-tune: cannot write no/such/folder.conf: No such file'
    fails timeout 100 mpirun --mca pml ob1 -np 2 culvert-tune -o other.conf
    [ "$(grep -c 'does not run on Culvert' out)" -eq 1 ] || { cat out && false; }
    fails culvert-tune --seconds soon
    has out '--seconds cannot be "soon"'
    fails culvert-tune --output a,b
    has out 'with no comma'
    succeeds culvert-tune --help
    has out '--device-only'
    succeeds culvert-tune --version
    has out '^culvert-tune [0-9]'
}
