/* Submits deferred jobs through libslurm; a run of sbatch for each would take ten times as long.
 * Each line of input is: COUNT UID GID ACCOUNT PARTITION QOS CPUS MIB MINUTES GRES, with - for no GRES. */
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>
#include <stdio.h>
#include <time.h>

int main(void)
{
	char account[64], partition[64], qos[64], gres[64], *environment[] = {"A=b"};
	unsigned count, cpus, mib;
	job_desc_msg_t job;

	slurm_init(NULL);
	slurm_init_job_desc_msg(&job);
	job.account = account;
	job.partition = partition;
	job.qos = qos;
	job.name = "filler";
	job.script = "#!/bin/true\n";
	job.work_dir = "/";
	job.environment = environment;
	job.env_size = job.min_nodes = job.num_tasks = 1;
	job.begin_time = time(NULL) + 30 * 24 * 3600;
	while (scanf("%u %u %u %63s %63s %63s %u %u %u %63s", &count, &job.user_id, &job.group_id, account,
		     partition, qos, &cpus, &mib, &job.time_limit, gres) == 10) {
		job.min_cpus = job.pn_min_cpus = job.cpus_per_task = cpus;
		job.pn_min_memory = mib;
		job.tres_per_node = gres[0] == '-' ? NULL : gres;
		while (count--) {
			submit_response_msg_t *response;

			if (slurm_submit_batch_job(&job, &response)) {
				slurm_perror("cannot submit");
				return 1;
			}
			slurm_free_submit_response_response_msg(response);
		}
	}
	return 0;
}
