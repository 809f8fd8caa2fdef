# shellcheck shell=sh
# What every script of tests/cli starts with. It runs in an empty folder, with the tools on its PATH.
set -eu
PATH=${QG_BIN:?names the folder of the tools}:$PATH
LC_ALL=C
export LC_ALL
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/files"
cd "$scratch/files"
stdout=$scratch/stdout
stderr=$scratch/stderr

fail() {
    printf 'FAILED: %s\n' "$*" >&2
    cat "$stderr" >&2
    exit 1
}

# testing WHAT: names the checks that follow, and empties the folder.
testing() {
    printf '%s\n' "- $1"
    find . -mindepth 1 -delete
}

# succeeds COMMAND...: leaves what it printed in $stdout and $stderr.
succeeds() {
    "$@" >"$stdout" 2>"$stderr" || fail "$* gave status $?"
}

# refuses STATUS WORDS COMMAND...: it must end with that status, and one line that has those words.
refuses() {
    expected=$1 words=$2
    shift 2
    status=0
    "$@" >"$stdout" 2>"$stderr" || status=$?
    [ "$status" -eq "$expected" ] || fail "$* gave status $status, not $expected"
    [ "$(wc -l <"$stderr")" -eq 1 ] || fail "$* did not give one line"
    contains "$stderr" "$words"
}

contains() {
    grep -qF -- "$2" "$1" || fail "$(basename "$1") lacks '$2'"
}

lacks() {
    ! grep -qF -- "$2" "$1" || fail "$(basename "$1") has '$2'"
}

equals() {
    [ "$1" = "$2" ] || fail "got '$1', expected '$2'"
}

# files_are "NAME...": the folder holds these, in this order, and nothing hidden or temporary.
files_are() {
    equals "$(find . -mindepth 1 | sed 's|^\./||' | sort | xargs)" "$1"
}

# cells COLUMN [KEY=VALUE]...: that column of the matching rows of the CSV in $stdout, one for each line.
cells() {
    awk 'BEGIN { for (i = 1; i < ARGC; i++) want[i] = ARGV[i]; count = ARGC; ARGC = 1 }
        {
            n = split($0, pieces, "\"")
            line = ""
            for (i = 1; i <= n; i++) { if (i % 2 == 0) gsub(",", "\001", pieces[i]); line = line pieces[i] }
            n = split(line, field, ",")
            for (i = 1; i <= n; i++) gsub("\001", ",", field[i])
        }
        NR == 1 { for (i = 1; i <= n; i++) column[field[i]] = i; next }
        {
            for (i = 2; i < count; i++) {
                at = index(want[i], "=")
                if (field[column[substr(want[i], 1, at - 1)]] != substr(want[i], at + 1)) next
            }
            print field[column[want[1]]]
        }' "$@" <"$stdout"
}

# between LOW HIGH NUMBERS: there is at least one, and all are in that range. NaN is not.
between() {
    printf '%s\n' "$3" | awk -v low="$1" -v high="$2" \
        '!/^-?[0-9]/ || $0 + 0 < low + 0 || $0 + 0 > high + 0 { exit 1 }' || fail "'$3' is not from $1 to $2"
}

# near EXPECTED PERCENT NUMBERS
near() {
    between "$(awk "BEGIN { print $1 * (1 - $2 / 100) }")" "$(awk "BEGIN { print $1 * (1 + $2 / 100) }")" "$3"
}

# values FILE DATASET: its numbers on one line.
values() {
    h5dump -y -w 0 -m %.9g -o "$scratch/values" -d "$2" "$1" >/dev/null || fail "$1 has no dataset $2"
    tr ',\n' '  ' <"$scratch/values" | xargs
}

# safetensors FILE [NAME SHAPE WORDS]...: bf16 tensors. NAME is as in JSON, SHAPE is like 2,32, and WORDS are
# the values' bits in hex, which repeat to fill the tensor.
safetensors() {
    file=$1 header='' data='' end=0
    shift
    while [ $# -gt 0 ]; do
        count=$(($(printf '%s' "$2" | tr , '*')))
        header="$header${header:+,}\"$1\":{\"dtype\":\"BF16\",\"shape\":[$2],"
        header="$header\"data_offsets\":[$end,$((end + 2 * count))]}"
        end=$((end + 2 * count))
        escapes=$(for word in $3; do printf '\\0%03o\\0%03o' $((0x$word % 256)) $((0x$word / 256)); done)
        data=$data$(yes "$escapes" | head -n "$count" | tr -d '\n' | head -c $((10 * count)))
        shift 3
    done
    length=$((${#header} + 2))
    printf '%b%s%b' "$(printf '\\0%03o' $((length % 256)) $((length / 256)) 0 0 0 0 0 0)" "{$header}" "$data" >"$file"
}
