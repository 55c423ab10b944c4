# shellcheck shell=bash disable=SC2154
# Which CUDA toolkit ./quickstart takes. The machines are made up; test/packages/run really fetches one.

# on_machine DRIVER CAPABILITY NVCC: the PATH has nothing else of CUDA's or conda's.
on_machine() {
    local tool
    mkdir -p bin
    for tool in sed grep sort head realpath rm; do
        ln -sf "$(command -v $tool)" bin
    done
    # shellcheck disable=SC2016
    printf '#!/bin/sh\n[ "$1" = -q ] && echo "CUDA Version      : %s" || echo %s\n' "$1" "$2" >bin/nvidia-smi
    printf '#!/bin/sh\necho "Cuda compilation tools, release %s, V%s.1"\n' "$3" "$3" >bin/nvcc
    chmod +x bin/nvidia-smi bin/nvcc
    PATH=$PWD/bin CUDA_HOME='' "$tests/../config/toolkit" toolkits
}

test_quickstart_takes_a_toolkit_that_the_driver_can_run() {
    mkdir -p toolkits/cuda-{12,13}
    touch toolkits/cuda-{12,13}/fetched
    [ -z "$(on_machine 13.0 9.0 12.4)$(on_machine 12.2 7.0 12.9)$(on_machine 13.2 7.5 13.0)" ]
    [ "$(on_machine 13.1 9.0 12.3)" = "$PWD/toolkits/cuda-13" ]
    [ "$(on_machine 12.8 9.0 13.0)" = "$PWD/toolkits/cuda-12" ]
    [ "$(on_machine 13.0 7.0 13.0)" = "$PWD/toolkits/cuda-12" ]
}

test_quickstart_says_what_to_ask_for() {
    fails on_machine 12.8 9.0 11.8
    has out 'the driver is for CUDA 12, and PyPI has no nvcc of CUDA 12.* ask for .* cuda-toolkit-12-9'
    fails on_machine 11.4 8.0 12.4
    has out "the driver is for CUDA 11, .* Ask for NVIDIA's driver 525"

    printf '#!/bin/sh\necho 1000\n' >bin/id
    printf '#!/bin/sh\ncase $* in *libucx-dev) ;; *) echo installed ;; esac\n' >bin/dpkg-query
    chmod +x bin/id bin/dpkg-query
    ln -s "$(command -v dirname)" bin
    fails env "PATH=$PWD/bin" "$tests/../quickstart"
    has out 'that needs root. Without sudo, ask for: apt-get install libucx-dev$'
}
