# job.sh TRACE KIND TENTHS: every job of a fault run. It appends what it does to the file TRACE.
trace=$1 kind=$2 tenths=$3
run="$CLUSTERMGR_JOB_ID $CLUSTERMGR_ATTEMPT ${RANK:-0}"

note() { echo "$run $EPOCHREALTIME $*" >>"$trace"; }
end() { note end "$1"; exit "$1"; }

note start "$CUDA_VISIBLE_DEVICES"
echo "$run"
[ "$kind" = detaching ] && setsid --fork sleep 3600
for ((; tenths > 0; tenths--)); do
    sleep 0.1
    note alive
done
case $kind in
flaky) [ "$CLUSTERMGR_ATTEMPT" -gt 2 ] || end 3 ;;
doomed) end 4 ;;
files) { cat input && echo "$run"; } >result || end 5 ;;
esac
end 0
