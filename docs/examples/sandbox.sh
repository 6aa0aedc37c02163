#!/bin/sh
# A wrapper for `jobcar up --wrap`. The job sees the system's programs and its own files.

# The job's own files. A bind that ends in -try is skipped if the job has no such folder.
set -- \
  --dir "$PWD" \
  --bind "$JOBCAR_OUTPUTS" "$JOBCAR_OUTPUTS" \
  --bind-try "${JOBCAR_OWN_DIR:-/none}" "${JOBCAR_OWN_DIR:-/none}" \
  --ro-bind "$JOBCAR_SOCKET_DIR" "$JOBCAR_SOCKET_DIR" \
  --ro-bind "$(command -v jobcar)" "$(command -v jobcar)" \
  env --default-signal=INT,QUIT "$@"

# bwrap ignores Ctrl-C, which is meant for the job.
exec env --ignore-signal=INT,QUIT bwrap --unshare-all --share-net --cap-drop ALL \
  --ro-bind /usr /usr --ro-bind /bin /bin --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 \
  --ro-bind /etc/passwd /etc/passwd --ro-bind /etc/group /etc/group \
  --ro-bind-try /etc/resolv.conf /etc/resolv.conf --ro-bind-try /etc/hosts /etc/hosts \
  --ro-bind-try /etc/ssl/certs /etc/ssl/certs --ro-bind-try /etc/alternatives /etc/alternatives \
  --proc /proc --dev /dev --tmpfs /tmp --dir "$HOME" "$@"
