// Takes the place of libamdhip64 and libhiprtc under AMD's real bindings. It writes down each call as C
// received it, and runs nothing. The prototypes are those of HIP's API reference.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The tests read and set these.
char calls[1 << 20];
char failing[64];
int failure, policy_refused, version = 60342134;

static int note(const char* name, const char* format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t used = strlen(calls);
    snprintf(calls + used, sizeof calls - used, "%s(%s)\n", name, text);
    return strcmp(name, failing) ? 0 : failure;
}
#define NOTE(...) note(__func__, __VA_ARGS__)
#define GIVE(place, value, ...) int status = NOTE(__VA_ARGS__); if (!status) *place = value; return status

// An address or a handle. Those given out do not fit in 32 bits.
typedef unsigned long P;
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, FOLLOW_NUMA_POLICY = 0x20000000 };

const char* hipGetErrorString(int error) { return "in words"; }
int hipRuntimeGetVersion(int* out) { GIVE(out, version, ""); }
int hipGetDeviceCount(int* out) { GIVE(out, 3, ""); }
int hipSetDevice(int device) { return NOTE("%d", device); }
int hipDeviceSynchronize(void) { return NOTE(""); }
int hipDeviceGetAttribute(int* out, int number, int device) { GIVE(out, 1000 + number, "%d %d", number, device); }
int hipDeviceGetPCIBusId(char* out, int length, int device) {
    snprintf(out, length, "0000:%xb:00.%d", device + 10, device);
    return NOTE("%d", device);
}

// The symbol's name fixes the layout, from ROCm 6.0 on.
struct Properties {
    char name[256], identifiers[32];
    size_t totalGlobalMem;
    char others[864], gcnArchName[256], rest[56];
};
int hipGetDevicePropertiesR0600(struct Properties* out, int device) {
    *out = (struct Properties){.name = "Stand-in", .totalGlobalMem = 192UL << 30};
    strcpy(out->gcnArchName, device < 2 ? "gfx942:sramecc+:xnack-" : "gfx1100");
    return NOTE("%d", device);
}

int hipMemGetInfo(size_t* available, size_t* total) { *total = 192UL << 30; GIVE(available, 190UL << 30, ""); }
int hipMalloc(P* out, size_t size) { GIVE(out, 0x7a0000000000, "%zu", size); }
int hipFree(P address) { return NOTE("%lu", address); }
int hipHostMalloc(void** out, size_t size, unsigned flags) {
    // hostNumaAlloc in ROCm's rocdevice.cpp gives up where get_mempolicy fails.
    if (flags & FOLLOW_NUMA_POLICY && policy_refused) return OUT_OF_MEMORY;
    GIVE(out, memset(malloc(size), 1, size), "%zu %#x", size, flags);
}
int hipHostFree(P address) { return NOTE("%lu", address); }
int hipMemsetAsync(P dst, int value, size_t size, P stream) { return NOTE("%lu %d %zu %lu", dst, value, size, stream); }
int hipMemcpyAsync(P dst, P src, size_t size, int kind, P stream) {
    return NOTE("%lu %lu %zu %d %lu", dst, src, size, kind, stream);
}
int hipMemcpyPeerAsync(P dst, int dst_device, P src, int src_device, size_t size, P stream) {
    return NOTE("%lu %d %lu %d %zu %lu", dst, dst_device, src, src_device, size, stream);
}

int hipStreamCreateWithFlags(P* out, unsigned flags) { GIVE(out, 0x7b0000000000, "%u", flags); }
int hipStreamDestroy(P stream) { return NOTE("%lu", stream); }
int hipStreamSynchronize(P stream) { return NOTE("%lu", stream); }
int hipStreamWaitEvent(P stream, P event, unsigned flags) { return NOTE("%lu %lu %u", stream, event, flags); }
int hipEventCreate(P* out) { GIVE(out, 0x7c0000000000, ""); }
int hipEventDestroy(P event) { return NOTE("%lu", event); }
int hipEventRecord(P event, P stream) { return NOTE("%lu %lu", event, stream); }
int hipEventQuery(P event) { return NOTE("%lu", event); }
int hipEventElapsedTime(float* out, P start, P stop) { GIVE(out, 1.5, "%lu %lu", start, stop); }

int hipDeviceCanAccessPeer(int* out, int device, int peer) { GIVE(out, 1, "%d %d", device, peer); }
int hipDeviceEnablePeerAccess(int peer, unsigned flags) { return NOTE("%d %u", peer, flags); }
int hipDeviceDisablePeerAccess(int peer) { return NOTE("%d", peer); }

// A program, its code and its module are all the compiler's option. A kernel is its name.
int hiprtcVersion(int* major, int* minor) { return 0; }
int hiprtcCreateProgram(char** out, const char* source, const char* name, int count, P headers, P names) {
    GIVE(out, calloc(64, 1), "%.20s %d", source, count);
}
int hiprtcCompileProgram(char* program, int count, char** options) { return NOTE("%d %s", count, strcpy(program, *options)); }
int hiprtcGetCodeSize(char* program, size_t* out) { *out = strlen(program) + 1; return 0; }
int hiprtcGetCode(char* program, char* out) { strcpy(out, program); return 0; }
int hipModuleLoadData(char** out, char* image) { GIVE(out, image, "%s", image); }
int hipModuleGetFunction(char** out, char* module, char* name) { GIVE(out, strdup(name), "%s %s", module, name); }

int hipModuleLaunchKernel(char* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared, P stream, void** each, void** extra) {
    // `extra` is: 1, the arguments' buffer, 2, the address of its size, 3.
    if (each || (P)extra[0] != 1 || (P)extra[2] != 2 || (P)extra[4] != 3) return INVALID_VALUE;
    char words[256] = "";
    for (size_t word = 0; word < *(size_t*)extra[3] / 8; word++) sprintf(words + strlen(words), " %lu", ((P*)extra[1])[word]);
    return NOTE("%s %u,%u,%u %u,%u,%u %u %lu:%s", kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, words);
}
