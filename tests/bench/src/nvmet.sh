# Runs in the Linux guest: exports its drive to any host, on $address and $port.
modprobe -a nvme nvmet-tcp
mount -t configfs configfs /sys/kernel/config
until [ -b /dev/nvme0n1 ]; do sleep 0.1; done

subsystem=/sys/kernel/config/nvmet/subsystems/nqn.2027-01.gimbal:peer
mkdir -p $subsystem/namespaces/1
echo 1 >$subsystem/attr_allow_any_host
printf /dev/nvme0n1 >$subsystem/namespaces/1/device_path
echo 1 >$subsystem/namespaces/1/enable

listener=/sys/kernel/config/nvmet/ports/1
mkdir $listener
for pair in trtype=tcp adrfam=ipv4 traddr=$address trsvcid=$port; do
    echo "${pair#*=}" >"$listener/addr_${pair%=*}"
done
ln -s $subsystem $listener/subsystems/
