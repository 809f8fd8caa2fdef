#!/bin/sh
# Files appear whole or not at all, and users' text stays text.
. tests/support/cli.sh

gemm() {
    qg-gemm --x normal:64x256 --w normal:64x256 --format e4m3 "$@"
}

write_old_files() {
    echo old >y.h5
    echo old >y.svg
}

old_files_are_whole() {
    files_are "y.h5 y.svg"
    equals "$(cat y.h5 y.svg | xargs)" "old old"
}

testing "plots of each type"
for type in png svg pdf; do
    succeeds gemm --plot "y.$type"
done
files_are "y.pdf y.png y.svg"
equals "$(head -c 4 y.png | tail -c 3)" PNG
equals "$(head -c 4 y.pdf)" %PDF
contains y.svg "relative error"

testing "outputs are checked before the inputs are read"
refuses 1 "absent/y.h5" qg-quantize missing.npy --format e4m3 --out absent/y.h5 --plot y.png
refuses 1 "absent/y.png" qg-quantize missing.npy --format e4m3 --plot absent/y.png
refuses 1 "gnuplot" env PATH=/absent "$QG_BIN/qg-quantize" missing.npy --format e4m3 --plot y.png
files_are ""

testing "an output that is also an input, under any name"
succeeds qg-quantize normal:4x32 --format e4m3 --out in.h5
cp in.h5 "$scratch/copy"
ln -s in.h5 link.h5
ln in.h5 hard.png
refuses 2 "also an input" qg-quantize in.h5 --format e4m3 --out ./in.h5
refuses 2 "also an input" qg-quantize normal:4x4 in.h5 --format e4m3 --out link.h5
refuses 2 "also an input" qg-gemm --x normal:4x32 --w link.h5:/normal:4x32/input --format e4m3 --plot hard.png
cmp in.h5 "$scratch/copy"
files_are "hard.png in.h5 link.h5"

with_small_files() (
    ulimit -f 100
    "$@"
)
into_full_device() {
    "$@" >/dev/full
}
without_stdout() {
    "$@" >&-
}

testing "a full disk"
write_old_files
refuses 1 "y.h5" with_small_files gemm --out y.h5 --plot y.svg
refuses 1 "No space left" into_full_device gemm --out y.h5 --plot y.svg
refuses 1 "No space left" into_full_device gemm --csv --out y.h5
refuses 1 "No space left" into_full_device qg-gemm --help
refuses 1 "standard output" without_stdout gemm --out y.h5
old_files_are_whole

testing "Ctrl-C and kill"
write_old_files
for signal in INT TERM; do
    env --default-signal=INT qg-gemm --x normal:2048x4096 --w normal:2048x4096 --format e4m3 --format bf16 \
        --out y.h5 --plot y.svg >/dev/null &
    while [ "$(find . -type f | wc -l)" -lt 4 ]; do
        kill -0 $! || fail "the run ended before it could be interrupted"
        sleep 0.01
    done
    kill -s "$signal" $!
    ! wait $! 2>/dev/null || fail "an interrupted run gave status 0"
    old_files_are_whole
done

testing "names that look like commands and formulas"
# shellcheck disable=SC2016 # Nothing may expand these.
safetensors in.safetensors '=1+1' 32 3f81 '`touch ran`' 32 3f81 'a,\"b\"\n$(touch ran)' 32 3f81 \
    "'; system('touch ran') #" 32 3f81 '\u001b[2J_x^y %s <b>' 32 3f81
succeeds qg-quantize in.safetensors --format e4m3 --csv --plot "y \`touch ran\`.svg" --out y.h5
contains "$stdout" "'=1+1,e4m3"
contains "$stdout" '"a,""b""'
mv "y \`touch ran\`.svg" y.svg
files_are "in.safetensors y.h5 y.svg"
contains y.svg "\`touch ran\`"
contains y.svg '\x1b[2J_x^y %s &lt;b>'
succeeds qg-quantize in.safetensors --format e4m3
contains "$stdout" 'a,"b"\x0a'
lacks "$stdout" "$(printf '\033')"
equals "$(cat "$stderr")" ""
