# The shell in which a page's commands run. Its functions are not exported, so that DVC's and
# Slurm's own calls of `shadows` go straight to the program.

shrink() { python -P "$PROGRAMS/shrink.py" "$PAGE/commands"; }

shadows() {
    case $1 in
        init) cd ;;
        submit | tune | decide) shrink || return ;;
    esac
    command shadows "$@"
}

dvc() {
    if [[ $1 == repro ]]; then shrink || return; fi
    command dvc "$@"
}

# Go to a new copy of the finished smoke study, with the reader's files in it.
anew() {
    cd "$(mktemp -d ~/finished.XXX)" && cp -a "$SMOKE/." . && cp -r "$FILES/." .
}

set -uo pipefail
cp -r "$FILES/." ~ && anew || exit
