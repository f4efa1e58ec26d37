# shellcheck shell=bash
# Makes a folder the root of new mount and PID namespaces, which the caller has entered.

# Nothing of this machine is bound in: every file system is a new one.
mount_kernel_folders() {
    local name major minor
    mount -t proc proc proc
    mount -t sysfs -o ro sysfs sys
    mount -t tmpfs -o mode=755 tmpfs run
    mount -t tmpfs -o mode=755 tmpfs dev
    mkdir dev/{net,pts,shm}
    install -d -m 1777 run/lock
    mount -t tmpfs tmpfs dev/shm
    mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
    # With the modes that udev gives them.
    while read -r name major minor; do
        mknod -m 666 "dev/$name" c "$major" "$minor"
    done <<'EOF'
null 1 3
zero 1 5
full 1 7
random 1 8
urandom 1 9
tty 5 0
net/tun 10 200
EOF
    ln -s pts/ptmx dev/ptmx
    ln -s /proc/self/fd dev/fd
    ln -s fd/0 dev/stdin
    ln -s fd/1 dev/stdout
    ln -s fd/2 dev/stderr
}

# enter_root FOLDER WHO COMMAND...
enter_root() {
    local root=$1 who=$2 home=/home/$2 path=/usr/local/bin:/usr/bin:/bin variables
    [[ $$ == 1 ]] || die "a root is entered only from namespaces of its own"
    [[ $who != root ]] || home=/root path=/usr/local/sbin:/usr/sbin:/sbin:$path
    mapfile -t variables < <(mirror_variables)

    mount --bind "$root" "$root"
    cd "$root" || exit
    mount_kernel_folders
    # The kernel refuses user namespaces to a process that has only had a chroot.
    pivot_root . mnt
    hash -r
    PATH=/usr/sbin:/usr/bin
    umount --lazy /mnt
    cd "$home" || exit
    # This shell stays as process 1, to reap what a lab leaves.
    setpriv --reuid "$who" --regid "$who" --init-groups env --ignore-environment \
        HOME="$home" USER="$who" LOGNAME="$who" PATH="$path" TERM="${TERM:-dumb}" LANG=C.UTF-8 \
        LOSTWAX_ASSUME_YES=1 "${variables[@]}" "${@:3}"
    exit
}
