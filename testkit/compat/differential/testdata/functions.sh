# The functions that the cases call.

wait_until() {
	until "$@"; do sleep 0.02; done
}

# submit_job OPTION... runs sbatch, and sets id.
submit_job() {
	id=$(sbatch --parsable "$@")
}

is_queue_empty() {
	[ -z "$(squeue --noheader --me --format=%i)" ]
}

wait_for_jobs() {
	wait_until is_queue_empty
}

# run_job OPTION... runs sbatch, sets id, and waits until all jobs have ended.
run_job() {
	submit_job "$@" && wait_for_jobs
}

# has_field JOB FORMAT VALUE tests the output of squeue.
has_field() {
	[ "$(squeue --noheader --states=all --jobs="$1" --format="$2")" = "$3" ]
}

wait_for_state() {
	wait_until has_field "$1" %T "$2"
}

# has_idle_cpus COUNT tests the output of sinfo, which may lag behind that of squeue.
has_idle_cpus() {
	[ "$(sinfo --noheader --format=%C | cut -d/ -f2)" = "$1" ]
}

# Slurm can store the end of a short job before its start. Until then the job's name is "allocation".
has_final_records() {
	local records
	records=$(sacct --noheader --parsable2 --jobs="$1" --format=state,jobname)
	[[ $records && ! $records =~ PENDING|RUNNING|REQUEUED|allocation ]]
}

# print_records JOB FORMAT [OPTION...] runs sacct after the job's final state is stored.
print_records() {
	wait_until has_final_records "$1"
	sacct --noheader --parsable2 --jobs="$1" --format="$2" "${@:3}"
}

# print_status COMMAND... prints the exit status of COMMAND, and discards its standard error.
print_status() {
	"$@" 2>/dev/null
	echo "status $?"
}

# print_error PATTERN COMMAND... prints the exit status of COMMAND, and the first match in its standard error.
print_error() {
	"${@:2}" 2>.stderr
	echo "status $?: $(grep -ioE -- "$1" .stderr | head -n 1 | tr '[:upper:]' '[:lower:]')"
}

# write_script FILE LINE... writes a bash script.
write_script() {
	printf '%s\n' '#!/bin/bash' "${@:2}" >"$1"
}

cancel_jobs() {
	is_queue_empty || { scancel --me && wait_for_jobs; }
}
