#!/bin/sh
# Usage: count.sh TEXT N. Leaves the N commonest words of TEXT in words.txt.
set -e
tr -cs 'A-Za-z' '\n' < "$1" | tr 'A-Z' 'a-z' | sort | uniq -c | sort -k1,1nr -k2 > all.txt
head -n "$2" all.txt > words.txt
echo "$1 has $(wc -l < all.txt) different words"
