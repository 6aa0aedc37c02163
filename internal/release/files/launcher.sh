#!/bin/sh
# Runs the plugin's jobcar for this machine, and puts it on the PATH of its jobs.
machine=$(uname -sm)
case $machine in
"Linux x86_64") platform=linux_amd64 ;;
"Linux aarch64") platform=linux_arm64 ;;
"Darwin x86_64") platform=darwin_amd64 ;;
"Darwin arm64") platform=darwin_arm64 ;;
*)
  echo "jobcar: there is no build for $machine" >&2
  exit 1
  ;;
esac
dir=${0%/bin/*}/libexec/$platform
PATH=$dir:$PATH
exec "$dir/jobcar" "$@"
