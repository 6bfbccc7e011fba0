# job.sh FOLDER KIND TENTHS: every job of a fault run. It appends what it does to a trace.
folder=$1 kind=$2 tenths=$3
run="$CLUSTERMGR_JOB_ID $CLUSTERMGR_ATTEMPT ${RANK:-0}"

note() { echo "$run $EPOCHREALTIME $*" >>"$folder/logs/trace"; }
end() { note end "$1"; exit "$1"; }

note start "$CUDA_VISIBLE_DEVICES"
echo "$run"
[ "$kind" = detaching ] && setsid --fork sleep 3600
for ((; tenths > 0; tenths--)); do
    read -rt 0.1 <>"$folder/silence" # a pipe: far cheaper than starting sleep
    note alive
done
case $kind in
flaky) [ "$CLUSTERMGR_ATTEMPT" -gt 2 ] || end 3 ;;
doomed) end 4 ;;
files) { cat input && echo "$run"; } >result || end 5 ;;
saving)
    [ -e saves ] && read -r saves <saves
    note found "${saves:=0}"
    ((saves >= 2)) || { echo $((saves + 1)) >saves && end 85 || end 5; }
    ;;
esac
end 0
