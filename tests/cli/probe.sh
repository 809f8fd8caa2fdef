#!/bin/sh
# qg-probe where it finds no GPU. tests/gpu covers the rest.
. tests/support/cli.sh

testing "without a GPU it fails, and leaves no recording"
refuses 1 "no GPU" env CUDA_VISIBLE_DEVICES= qg-probe --out recording.h5
refuses 1 "no GPU" env CUDA_VISIBLE_DEVICES= qg-probe --chip b200
files_are ""

testing "an unknown chip is bad usage"
refuses 2 "h100" qg-probe --chip v100
