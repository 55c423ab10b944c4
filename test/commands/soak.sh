# shellcheck shell=bash disable=SC2154
# The soak's own checks can fail, and its seed replays. test/mpi/cases/soak has the runs themselves.

small_soak() {
    small_sizes
    launch --mca pml_culvert_pinned_limit 1m -np 2 "$build/test/soak/soak" --largest 16k "$@"
}

test_the_soak_replays_the_seed_that_it_printed() {
    succeeds small_soak --rounds 1
    local seed digest
    seed=$(sed -n 's/^# soak: seed \([0-9]*\).*/\1/p' out)
    digest=$(grep -o 'digest [0-9a-f]*' out)
    succeeds small_soak --rounds 1 --seed "$seed"
    has out "$digest"
    succeeds small_soak --rounds 1 --seed $((seed + 1))
    lacks out "$digest"
}

test_the_soak_notices_a_wrong_byte() {
    fails small_soak --seed 1 --rounds 3 --plant byte
    has out 'byte [0-9]+ of [0-9]+ in device memory is 0x.., not 0x.. .seed 1, round 0, thread 0, step .* receive'
}

test_the_soak_notices_leaks() {
    fails small_soak --seed 1 --rounds 3 --plant leaks
    local measure
    for measure in 'heap KiB' 'resident KiB' 'device KiB' descriptors 'address ranges'; do
        has out "^soak: $measure grew by"
    done
}

test_the_soak_notices_a_hang() {
    fails small_soak --seed 1 --rounds 1 --plant hang --patience 1
    has out '^soak: rank [01] hangs, for [0-9]+ s now: [a-z]'
}
