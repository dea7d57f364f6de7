#!/bin/sh
# Fuzzes one target from its seeds: run.sh TARGET [SECONDS]
set -eu
cd "$(dirname "$0")"
target=$1
mkdir -p "corpus/$target"
case $target in
    stored_batch | cells) dictionary=bincode ;;
    expr) dictionary=expr ;;
    *) dictionary=text ;;
esac
if [ -f "seeds/$target.txt" ]; then
    number=0
    while IFS= read -r seed; do
        number=$((number + 1))
        printf %b "$seed" >"corpus/$target/seed-$number"
    done <"seeds/$target.txt"
fi
exec cargo fuzz run --sanitizer none --codegen-units 16 "$target" -- \
    -dict="seeds/$dictionary.dict" -max_len=1024 -len_control=20 -timeout=20 -max_total_time="${2:-120}" -print_final_stats=1
