#!/bin/sh
# Drains a Slurm node on a warning or critical finding, and never because the check itself could not run.
#
#   HealthCheckProgram=/etc/slurm/check-node.sh    reads the whole node's state, and copies nothing
#   HealthCheckInterval=300
#   Epilog=/etc/slurm/check-node.sh                measures the GPUs of the job that has just ended

# Slurm sets no PATH. This one must have scontrol.
PATH=/usr/local/bin:/usr/bin:/bin
LINKPROBE=/opt/linkprobe/bin/linkprobe
# Where the capture behind each drain goes.
KEEP=/var/log/linkprobe
# The health check writes this file for node_exporter, if its folder exists.
METRICS=/var/lib/prometheus/node-exporter/linkprobe.prom
# Seconds. Slurm kills a health check after 60, and drains a node whose epilog outlasts PrologEpilogTimeout.
LIMIT=45
export PATH

# Slurm drains a node whose epilog exits with anything but 0.
finish() {
    logger --tag linkprobe -- "$1"
    exit "${2:-0}"
}

if [ "$SLURM_SCRIPT_CONTEXT" = epilog_slurmd ]; then
    case $CUDA_VISIBLE_DEVICES in
    *MIG-*) exit 0 ;; # Slurm's numbers then count instances, and other jobs share the card.
    GPU-*) gpus=$CUDA_VISIBLE_DEVICES ;;
    *) gpus=$SLURM_JOB_GPUS ;;
    esac
    [ -n "$gpus" ] || exit 0
    # The runtime would read these in its own order, and could hide the very GPUs that --devices names.
    unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    set -- --devices "$gpus" --budget 20s --label "job=$SLURM_JOB_ID"
else
    set -- --passive
    [ -w "${METRICS%/*}" ] && set -- "$@" --prometheus "$METRICS"
fi

work=$(mktemp -d) || finish "no check was made: there is no temporary folder"
trap 'rm -rf "$work"' EXIT

# Files and not pipes, which a process that is stuck in the driver would hold open for ever.
# A short --since lets a mended node be resumed, though its fault is still in the kernel's log.
timeout --kill-after 5 "$LIMIT" "$LINKPROBE" check "$@" --since 15m --label "node=$SLURMD_NODENAME" \
    -o "$work/capture" >"$work/report" 2>"$work/errors"
status=$?
reason=$(tail -n 1 "$work/report")

# The exit code is not enough, since a broken Python exits with 1 too.
case $reason in
"linkprobe fail"*) ;;
"linkprobe pass"*) exit 0 ;;
*) finish "not judged (exit $status): ${reason:-$(tail -n 1 "$work/errors")}" ;;
esac

# The first reason stands, which may be an administrator's.
scontrol show node "$SLURMD_NODENAME" | grep -q '^ *State=[^ ]*DRAIN' && finish "already drained: $reason"

mkdir -p "$KEEP" && mv "$work/capture" "$KEEP/$SLURMD_NODENAME-$(date -u +%Y%m%dT%H%M%SZ)"
scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="$reason" || finish "scontrol failed: $reason" 1
finish "drained: $reason"
