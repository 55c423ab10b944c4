#include "engine/device.h"

/* So much keeps the GPU busy for longer than the next launch takes to fill. */
#define ENOUGH_BYTES (UINT64_C(8) << 20)

void culvert_reduce_queue_launch(culvert_engine_device_t *device)
{
    culvert_reduce_queue_t *queue = &device->reduce_queue;
    culvert_stream_t *stream = &device->streams[CULVERT_STREAM_DEVICE];
    const culvert_status_t entered = culvert_gpu_enter(device->gpu);
    const culvert_status_t launched = entered != CULVERT_OK
                                          ? entered
                                          : culvert_kernels_totals(device, stream, queue->element,
                                                                   &queue->arguments, queue->count);
    const uint64_t ticket = launched == CULVERT_OK ? culvert_stream_ticket(stream) : 0;
    for (unsigned i = 0; i < queue->count; i++) {
        const culvert_status_t status = launched != CULVERT_OK
                                            ? launched
                                            : culvert_stream_track(stream, queue->jobs[i], ticket);
        if (status != CULVERT_OK) {
            culvert_stream_fail(stream, queue->jobs[i], status);
        }
    }
    if (entered == CULVERT_OK) {
        culvert_gpu_leave();
    }
    queue->count = 0;
    queue->addresses = 0;
    queue->bytes = 0;
}

void culvert_reduce_queue_add(culvert_engine_device_t *device, culvert_element_t element,
                              const culvert_total_arguments_t *total, culvert_job_t *job)
{
    culvert_reduce_queue_t *queue = &device->reduce_queue;
    culvert_totals_arguments_t *arguments = &queue->arguments;
    const culvert_total_shape_t *shape = &total->shape;
    if (queue->count > 0 &&
        (element != queue->element || total->op != arguments->op ||
         queue->addresses + shape->inputs + shape->outputs > CULVERT_TOTALS_MAX_ADDRESSES)) {
        culvert_reduce_queue_launch(device);
    }
    queue->element = element;
    arguments->op = total->op;
    arguments->entry[queue->count].shape = *shape;
    arguments->entry[queue->count].first_address = queue->addresses;
    for (unsigned i = 0; i < shape->inputs; i++) {
        arguments->addresses[queue->addresses++] = total->operand[i].input;
    }
    for (unsigned i = 0; i < shape->outputs; i++) {
        arguments->addresses[queue->addresses++] = total->operand[i].output;
    }
    queue->jobs[queue->count++] = job;
    queue->bytes += shape->bytes;
    if (queue->count == CULVERT_TOTALS_MAX || queue->bytes >= ENOUGH_BYTES) {
        culvert_reduce_queue_launch(device);
    }
}
