# shellcheck shell=bash disable=SC2154
# Fetches each Open MPI into $work/NAME, and builds Culvert for it in $work/NAME/build.

# emulating_arm COMMAND...: with mounts of its own, and the chroot's qemu-user for Arm programs. From Linux
# 6.7 on, a user namespace has its own list of interpreters, so the machine's stays as it is.
emulating_arm() {
    # shellcheck disable=SC2016
    local register='mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
        sed "s|:/usr/|:$0/usr/|" "$0/usr/lib/binfmt.d/qemu-aarch64.conf" >/proc/sys/fs/binfmt_misc/register
        exec "$@"'
    # Tests change their user, so all ids are mapped. Only a process outside can do that.
    # shellcheck disable=SC2016
    unshare --user --mount bash -c 'until [ "$(id -u)" = 0 ]; do sleep 0.1; done; exec bash -ec "$@"' \
        bash "$register" "$work/debian-arm64/root" "$@" &
    while [ "/proc/$!/ns/user" -ef /proc/self/ns/user ]; do
        sleep 0.1
    done
    echo 0 0 65536 | tee "/proc/$!/gid_map" "/proc/$!/uid_map" >/dev/null || kill $!
    wait $!
}

# inside NAME COMMAND...: runs it where that Open MPI is.
inside() {
    local apart=(unshare --mount)
    case $1 in
    conda-*) "${@:2}"; return ;;
    *-arm64) apart=(emulating_arm) ;;
    esac
    # The mounts are private, and end with the command.
    # shellcheck disable=SC2016
    "${apart[@]}" bash -ec '
        root=$1 checkout=$2 cuda=$3
        mkdir -p "$root$checkout" "$root$cuda"
        # Tests make namespaces of their own, for which the root must be a mount.
        mount --bind "$root" "$root"
        for folder in /dev /proc /sys; do
            mount --rbind $folder "$root$folder"
        done
        mount --bind "$checkout" "$root$checkout"
        mount --bind "$cuda" "$root$cuda"
        cp /etc/hosts "$root/etc"
        exec chroot "$root" env -u TMPDIR -C "$PWD" "${@:4}"' bash "$work/$1/root" "$checkout" "$cuda" "${@:2}"
}

# The address of Debian's packages that this machine uses.
debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | head -1
}

# What cannot be had here ends it as a skip.
require() {
    case $1 in
    conda-*) command -v micromamba >/dev/null || skip "it needs micromamba" ;;
    debian-*)
        command -v mmdebstrap >/dev/null || skip "it needs mmdebstrap"
        [ "$(id -u)" -eq 0 ] || skip "it needs root, for a chroot"
        unshare --mount true || skip "it needs the right to make namespaces"
        [ "$cuda" != /usr ] || skip "it needs a CUDA toolkit in a folder of its own"
        ;;
    esac
    [[ $1 != *arm64 || $(uname -m) = x86_64 ]] || skip "it is for x86-64 machines"
    [[ $1 != *arm64 ]] || unshare --user --map-root-user --mount mount -t binfmt_misc none /proc/sys/fs/binfmt_misc ||
        skip "it needs Linux 6.7, for binfmt_misc in a user namespace"
    [[ $1 = conda-4.0 || -n $(debian_mirror) ]] || skip "it needs Debian's packages among apt's sources"
    [[ $1 != conda-4.0 || $(main_version) = 4.1.* ]] || skip "it needs the headers of Open MPI 4.1"
}

fetch_debian_13() {
    local packages=g++,gfortran,make,pkg-config,iproute2,mount,python3,openmpi-bin,libopenmpi-dev,libucx-dev
    mmdebstrap --mode=root --variant=essential --include=$packages,libhwloc-dev,libpmix-dev,libevent-dev,mawk \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' trixie root "$(debian_mirror)"
}

# Open MPI and the libraries are Arm's. The compilers and the shell are this machine's kind, and so run at full speed.
fetch_debian_for_arm() {
    local packages=g++-aarch64-linux-gnu,make,mawk,mount,qemu-user-static package
    for package in pkgconf openmpi-bin lib{openmpi,ucx,hwloc,pmix,event,cmocka}-dev; do
        packages+=,$package:arm64
    done
    mmdebstrap --mode=root --variant=essential --skip=check/qemu --architectures=amd64,arm64 --include="$packages" \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' bookworm root "$(debian_mirror)"
    # The linker passes over the toolkit's own runtime library, and finds this one.
    python3 -m venv python
    python/bin/pip install -q --only-binary=:all: --platform manylinux2014_aarch64 --target wheel \
        "nvidia-cuda-runtime$([ "$(main_setting CUDA_MAJOR)" != 12 ] || echo -cu12)==$(main_setting CUDA_MAJOR).*"
    cp wheel/nvidia/*/lib/libcudart* root/usr/lib/aarch64-linux-gnu
    rm -r python wheel
}

fetch_conda() {
    micromamba create -y -q -p "$PWD/root" --override-channels -c conda-forge "openmpi=$1"
}

fetch_source_of_debian_13() {
    local apt=("-oDir::Etc::SourceList=$PWD/apt/sources.list" -oDir::Etc::SourceParts=/dev/null
        "-oDir::State::Lists=$PWD/apt/lists" "-oDir::Cache=$PWD/apt" -oAPT::Sandbox::User=root)
    mkdir -p apt/lists/partial source
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) trixie main" \
        >apt/sources.list
    apt-get "${apt[@]}" update
    (cd apt && apt-get "${apt[@]}" source --download-only openmpi)
    tar -C source --strip-components=1 -xf apt/openmpi_*.orig.tar.*
    rm -r apt
}

# Neither Debian nor conda-forge has the source of conda-forge's two releases, so they are built with
# the headers of the nearest: 5.0.7's source, and 4.1's installed headers.
fetch() {
    case $1 in
    debian-5.0) fetch_debian_13 ;;
    debian-arm64) fetch_debian_for_arm ;;
    conda-5.0)
        fetch_conda 5.0.11
        fetch_source_of_debian_13
        ;;
    conda-4.0)
        fetch_conda 4.0.5
        ln -s "$(main_setting OMPI_CPPFLAGS | tr ' ' '\n' | grep -m1 '/include/openmpi$')" source
        ;;
    esac
}

prepare() {
    local folder=$work/$1 flags
    require "$1"
    if [ ! -e "$folder/fetched" ]; then
        rm -rf "$folder"
        mkdir -p "$folder/build"
        (cd "$folder" && fetch "$1")
        touch "$folder/fetched"
    fi
    cd "$folder/build" || return
    if [ ! -e Makefile ]; then
        flags=(--prefix="$folder/prefix" --with-cuda="$cuda" --with-cuda-arch=80 --enable-werror --disable-lto)
        [[ $1 != conda-* ]] || flags+=(--with-ompi="$folder/root" --with-ompi-source="$folder/source")
        [[ $1 != *arm64 ]] || flags+=(--host=aarch64-linux-gnu 'NVCCFLAGS=-ccbin aarch64-linux-gnu-g++ -target-dir x86_64-linux')
        inside "$1" "$checkout/configure" "${flags[@]}" CFLAGS=-O1 CXXFLAGS=-O1
    fi
    # The kernels do not depend on Open MPI.
    cp -pu "$main"/*.fatbin . || true
    inside "$1" make -j"$(nproc)"
    inside "$1" make -j"$(nproc)" test-programs
    inside "$1" make install
}
