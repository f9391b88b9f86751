#!/bin/sh
# Serves the job's folder, and read-only the folders that it lists. Runs in its own mount namespace.
set -eu
virtiofsd=$1
mkdir share share/job
mount --bind job share/job
number=0
while read -r folder; do
    number=$((number + 1))
    mkdir "share/$number"
    mount --bind -o ro "$folder" "share/$number"
done <job/folders
# Its lock in /run is named after the socket, so another guest would have the same.
mount -t tmpfs tmpfs /run
exec "$virtiofsd" --socket-path=socket --rlimit-nofile=0 \
    -o "source=$PWD/share,sandbox=chroot,cache=always,log_level=err" 2>files.log
