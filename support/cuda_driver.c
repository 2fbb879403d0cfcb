/* A stand-in for NVIDIA's libcuda.so.1. It describes one card, and can run nothing on it.
 * TensorFlow then goes through its real check of the CUDA libraries. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, NO_DEVICE = 100 };

int cuInit(unsigned flags) {
    static int result = -1; /* The first call decides, as in the real driver. */
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (result < 0) result = visible && visible[0] == '-' ? NO_DEVICE : 0;
    return result;
}

int cuDriverGetVersion(int *version) { *version = 12090; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in"); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { snprintf(id, size, "0000:01:00.0"); return 0; }
int cuDeviceComputeCapability(int *major, int *minor, int device) { *major = 7; *minor = 5; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)8 << 30; return 0; }
int cuGetErrorName(int error, const char **text) { *text = "STAND_IN"; return 0; }
int cuGetErrorString(int error, const char **text) { *text = "a stand-in runs nothing"; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == CAPABILITY_MAJOR ? 7 : attribute == CAPABILITY_MINOR ? 5 : 32;
    return 0;
}

/* Recent releases also start NVIDIA's management library, libnvidia-ml.so.1. */
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
