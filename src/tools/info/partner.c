#include "tools/info/partner.h"

#include "memory/import.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A GPU that is not in persistence mode takes many seconds to start. */
#define PATIENCE_SECONDS 60

typedef struct {
    culvert_handle_t handle;
    uint64_t offset;
    uint64_t expected;
    int ordinal;
} order_t;

typedef struct {
    culvert_status_t status;
    char cause[CULVERT_CAUSE_BYTES];
} reply_t;

culvert_status_t use_gpu(int ordinal, CUdevice *device, CUcontext *context)
{
    culvert_status_t status = CULVERT_CUDA(cuDeviceGet, device, ordinal);
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuDevicePrimaryCtxRetain, context, *device);
    }
    return status != CULVERT_OK ? status : TRY_CUDA(cuCtxSetCurrent, *context);
}

/* An order comes only from a process that has loaded the same driver. */
static culvert_status_t carry_out(const order_t *order)
{
    CUdevice device = 0;
    CUcontext context = NULL;
    uintptr_t address = 0;
    uint64_t word = 0;
    culvert_status_t status = culvert_driver_load();
    if (status != CULVERT_OK || (status = TRY_CUDA(cuInit, 0)) != CULVERT_OK ||
        (status = use_gpu(order->ordinal, &device, &context)) != CULVERT_OK ||
        (status = culvert_import_open(&order->handle, device, &address)) != CULVERT_OK) {
        return status;
    }
    status = TRY_CUDA(cuMemcpyDtoH, &word, address + order->offset, sizeof word);
    const culvert_status_t closed = culvert_import_close(&order->handle, address);
    if (status == CULVERT_OK && word != order->expected) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "the mapping holds other data than was written");
    }
    return status != CULVERT_OK ? status : closed;
}

__attribute__((noreturn)) static void serve(int socket)
{
    for (order_t order; recv(socket, &order, sizeof order, 0) == sizeof order;) {
        reply_t reply = {.status = carry_out(&order)};
        snprintf(reply.cause, sizeof reply.cause, "%s", culvert_cause());
        if (send(socket, &reply, sizeof reply, MSG_NOSIGNAL) != sizeof reply) {
            break;
        }
    }
    _exit(0);
}

void partner_start(partner_t *partner)
{
    int ends[2];
    *partner = (partner_t){.socket = -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        snprintf(partner->cause, sizeof partner->cause, "socketpair: %s", strerror(errno));
        return;
    }
    if ((partner->process = fork()) == 0) {
        close(ends[0]);
        serve(ends[1]);
    }
    if (partner->process < 0) {
        snprintf(partner->cause, sizeof partner->cause, "fork: %s", strerror(errno));
        close(ends[0]);
    } else {
        partner->socket = ends[0];
    }
    close(ends[1]);
}

void partner_stop(partner_t *partner)
{
    if (partner->socket >= 0) {
        close(partner->socket);
        partner->socket = -1;
        waitpid(partner->process, NULL, 0);
    }
}

static culvert_status_t ask(partner_t *partner, const order_t *order)
{
    reply_t reply;
    struct pollfd answer = {.fd = partner->socket, .events = POLLIN};
    if (partner->socket >= 0 &&
        (send(partner->socket, order, sizeof *order, MSG_NOSIGNAL) != sizeof *order ||
         poll(&answer, 1, PATIENCE_SECONDS * 1000) != 1 ||
         recv(partner->socket, &reply, sizeof reply, 0) != sizeof reply)) {
        snprintf(partner->cause, sizeof partner->cause, "it crashed, or gave no answer in %d s",
                 PATIENCE_SECONDS);
        kill(partner->process, SIGKILL);
        partner_stop(partner);
    }
    if (partner->socket < 0) {
        return CULVERT_FAIL(CULVERT_ERROR_PEER, "no second process could try it: %s",
                            partner->cause);
    }
    return reply.status == CULVERT_OK
               ? CULVERT_OK
               : CULVERT_FAIL(reply.status, "in a second process, %s", reply.cause);
}

culvert_status_t partner_share(partner_t *partner, culvert_exports_t *exports,
                               const culvert_buffer_t *buffer, int ordinal)
{
    const uintptr_t address = (uintptr_t)culvert_view_pointer(buffer->view);
    order_t order = {.expected = culvert_now(), .ordinal = ordinal};
    culvert_export_t *export = NULL;
    culvert_status_t status =
        TRY_CUDA(cuMemcpyHtoD, address, &order.expected, sizeof order.expected);
    if (status != CULVERT_OK || (status = CULVERT_CUDA(cuStreamSynchronize, NULL)) != CULVERT_OK ||
        (status = culvert_exports_find(exports, buffer, &export)) != CULVERT_OK) {
        return status;
    }
    order.handle = *culvert_export_handle(export);
    order.offset = address - order.handle.address;
    return ask(partner, &order);
}
