/* Stands in for libnvidia-ml.so.1, so that NVIDIA's real Python binding runs on a machine without a GPU.
 *
 * Each nvmlInit and nvmlDeviceGetCount reads the file that NVML_STAND_IN names. gpus.py writes it:
 *   device UUID PARENT MINOR INSTANCE_ID LOST UTILIZATION MEMORY MILLIJOULES NAME
 *   process DEVICE PID MEMORY
 *   traits DEVICE PERSISTENT ERROR CYCLE
 *   fail CODE
 *   hang
 *   leak
 * PARENT and DEVICE count the device lines from 0. PARENT is -1 unless the device is a MIG instance.
 * ERROR is the answer to a question for its utilization. With a CYCLE of so many seconds, the device is fully
 * busy for UTILIZATION percent of each cycle, and idle for the rest. After `leak` each read loses a descriptor.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { MOST_DEVICES = 64, MOST_PROCESSES = 64, MIG_SLOTS = 7 };

typedef unsigned long long amount;
typedef struct { unsigned pid; amount memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned version; amount total, reserved, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct {
    char uuid[96], name[96];
    int parent, lost, persistent, error;
    double cycle;
    unsigned minor, instance_id, utilization, process_count;
    amount memory, millijoules;
    Process processes[MOST_PROCESSES];
} Device;

static Device devices[MOST_DEVICES];
static int device_count, open_handles;

/* Returns the error to fail with, or -1 to hang. */
static int load(void) {
    FILE *file = fopen(getenv("NVML_STAND_IN"), "r");
    char line[512];
    int outcome = OK, index, persistent, error, leaks = 0;
    double cycle;
    Process process = {0};
    if (!file) return UNINITIALIZED;
    device_count = 0;
    while (fgets(line, sizeof line, file)) {
        Device *next = &devices[device_count];
        if (sscanf(line, "device %95s %d %u %u %d %u %llu %llu %95[^\n]", next->uuid, &next->parent,
                   &next->minor, &next->instance_id, &next->lost, &next->utilization, &next->memory,
                   &next->millijoules, next->name) == 9) {
            next->process_count = 0;
            device_count++;
        } else if (sscanf(line, "process %d %u %llu", &index, &process.pid, &process.memory) == 3) {
            devices[index].processes[devices[index].process_count++] = process;
        } else if (sscanf(line, "traits %d %d %d %lf", &index, &persistent, &error, &cycle) == 4) {
            devices[index].persistent = persistent;
            devices[index].error = error;
            devices[index].cycle = cycle;
        } else if (!strcmp(line, "leak\n")) {
            leaks = 1;
        } else if (!strcmp(line, "hang\n")) {
            outcome = -1;
        } else {
            sscanf(line, "fail %d", &outcome);
        }
    }
    if (!leaks) fclose(file);
    return outcome;
}

static int load_or_hang(void) {
    int outcome;
    while ((outcome = load()) < 0) usleep(100000);
    return outcome;
}

static Device *child(int parent, unsigned position) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].parent == parent && position-- == 0) return &devices[i];
    return NULL;
}

static int in_mig_mode(Device *device) { return child(device - devices, 0) != NULL; }

int nvmlInitWithFlags(unsigned flags) {
    int outcome;
    if (open_handles) return UNINITIALIZED; /* unlike the real one, so that a missing nvmlShutdown shows */
    outcome = load_or_hang();
    open_handles += outcome == OK;
    return outcome;
}

int nvmlShutdown(void) { open_handles--; return OK; }
const char *nvmlErrorString(int error) { return "Unknown Error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    int outcome = load_or_hang();
    for (*count = 0; child(-1, *count); ++*count) {}
    return outcome;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **device) {
    *device = child(-1, index);
    return (*device)->lost ? GPU_IS_LOST : OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *gpu, unsigned index, Device **instance) {
    *instance = child(gpu - devices, index);
    return *instance ? OK : NOT_FOUND;
}

int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->uuid); return OK; }
int nvmlDeviceGetName(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->name); return OK; }
int nvmlDeviceGetMinorNumber(Device *device, unsigned *minor) { *minor = device->minor; return OK; }
int nvmlDeviceGetPersistenceMode(Device *device, int *mode) { *mode = device->persistent; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) { *count = MIG_SLOTS; return OK; }
int nvmlDeviceGetGpuInstanceId(Device *device, unsigned *id) { *id = device->instance_id; return OK; }
int nvmlDeviceGetComputeInstanceId(Device *device, unsigned *id) { *id = 0; return OK; }
int nvmlDeviceGetMemoryInfo_v2(Device *device, Memory *memory) { memory->used = device->memory; return OK; }

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    *current = *pending = in_mig_mode(device);
    return OK;
}

int nvmlDeviceGetUtilizationRates(Device *device, Utilization *rates) {
    rates->gpu = device->utilization;
    if (device->cycle) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        double cycles = (now.tv_sec + now.tv_nsec / 1e9) / device->cycle;
        rates->gpu = (cycles - (amount)cycles) * 100 < device->utilization ? 100 : 0;
    }
    if (device->error) return device->error;
    return device->parent >= 0 || in_mig_mode(device) ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetTotalEnergyConsumption(Device *device, amount *millijoules) {
    *millijoules = device->millijoules;
    return device->parent >= 0 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = device->process_count;
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count) memcpy(processes, device->processes, *count * sizeof(Process));
    return OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device *device, unsigned *count, Process *processes) {
    *count = 0;
    return OK;
}
