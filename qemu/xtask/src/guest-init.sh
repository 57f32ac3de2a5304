#!/bin/busybox sh
# Process 1 of the Linux guest: a script runner on the serial console.
#
# It prints "guest: exit 0" once it is up. Then it collects lines until one reads "guest: run",
# runs them as a script that stops at the first failure, and prints "guest: exit STATUS".

/bin/busybox mkdir -p /dev /etc/nvme /mnt /proc /run /sys /tmp
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
export PATH=/usr/sbin:/usr/bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/mounts /etc/mtab
modprobe virtio_net
ip link set lo up
ip link set eth0 up
stty -echo

echo "guest: exit 0"
while IFS= read -r line; do
    if [ "$line" = "guest: run" ]; then
        sh -e -o pipefail /run/script </dev/null
        printf '\nguest: exit %d\n' $?
        : >/run/script
    else
        printf '%s\n' "$line" >>/run/script
    fi
done
