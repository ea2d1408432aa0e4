/* Submits and ends jobs through libslurm (25.11 or later); a command for each would take ten times as long.
 * Each line of input is one of
 *   end JOB_ID EXIT_CODE
 *   run|wait|hold|defer COUNT UID GID ACCOUNT PARTITION QOS NODES CPUS MIB MINUTES GRES ARRAY
 * with - for no GRES or no array. */
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void fail(char *what)
{
	slurm_perror(what);
	exit(1);
}

static void end(void)
{
	slurm_step_id_t id = SLURM_STEP_ID_INITIALIZER;
	unsigned exit_code;

	if (scanf("%u %u", &id.job_id, &exit_code) != 2 || slurm_complete_job(&id, exit_code << 8))
		fail("cannot end a job");
}

static void start(job_desc_msg_t *job)
{
	resource_allocation_response_msg_t *allocation;

	job->immediate = 1;
	if (seteuid(job->user_id)) /* an allocation belongs to whoever asks for it */
		fail("seteuid");
	if (!slurm_allocate_resources(job, &allocation)) /* a full partition refuses, and the job has failed */
		slurm_free_resource_allocation_response_msg(allocation);
	if (seteuid(0))
		fail("seteuid");
}

static void enqueue(job_desc_msg_t *job)
{
	submit_response_msg_t *response;

	if (slurm_submit_batch_job(job, &response))
		fail("cannot submit");
	slurm_free_submit_response_response_msg(response);
}

static void submit(char *verb)
{
	char account[64], partition[64], qos[64], gres[64], array[64], *environment[] = {"A=b"};
	unsigned count, nodes, cpus, mib;
	job_desc_msg_t job;

	slurm_init_job_desc_msg(&job);
	if (scanf("%u %u %u %63s %63s %63s %u %u %u %u %63s %63s", &count, &job.user_id, &job.group_id, account,
		  partition, qos, &nodes, &cpus, &mib, &job.time_limit, gres, array) != 12)
		fail("cannot read a line");
	job.account = account;
	job.partition = partition;
	job.qos = qos;
	job.name = "busy";
	job.work_dir = "/";
	job.min_nodes = job.max_nodes = job.num_tasks = nodes;
	job.pn_min_cpus = job.cpus_per_task = cpus;
	job.min_cpus = nodes * cpus;
	job.pn_min_memory = mib;
	job.tres_per_node = gres[0] == '-' ? NULL : gres;
	if (array[0] == '-') {
		job.bitflags |= EXTERNAL_JOB; /* scheduled and accounted like any other, with no slurmd */
	} else {
		job.array_inx = array;
		job.script = "#!/bin/true\n";
		job.environment = environment;
		job.env_size = 1;
	}
	if (!strcmp(verb, "hold"))
		job.priority = 0;
	if (!strcmp(verb, "defer"))
		job.begin_time = time(NULL) + 86400 + random() % 86400;
	while (count--)
		strcmp(verb, "run") ? enqueue(&job) : start(&job);
}

int main(void)
{
	char verb[8];

	slurm_init(NULL);
	while (scanf("%7s", verb) == 1)
		strcmp(verb, "end") ? submit(verb) : end();
	return 0;
}
