#include "memory/fd_server.h"

#include "base/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 10

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} control_t;

static culvert_status_t system_failure(const char *call)
{
    return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "passing a descriptor: %s: %s", call,
                        strerror(errno));
}

static struct sockaddr_un address_of(uint64_t name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "culvert-%016" PRIx64, name);
    return address;
}

static bool set_timeouts(int connection)
{
    const struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    return setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
           setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0;
}

/* An abstract socket has no permissions of its own, so both ends check. */
static bool is_same_user(int connection)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

static bool deliver(int connection, culvert_fd_message_t *fd_message)
{
    control_t control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)),
                                    .cmsg_level = SOL_SOCKET,
                                    .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd_message->descriptor, sizeof(int));
    struct iovec data = {fd_message, sizeof *fd_message};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (fd_message->descriptor >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    const bool sent = sendmsg(connection, &message, MSG_NOSIGNAL) == sizeof *fd_message;
    if (fd_message->descriptor >= 0) {
        close(fd_message->descriptor);
    }
    return sent;
}

static void answer(const culvert_fd_server_t *fd_server, int connection)
{
    uint64_t id = 0;
    if (!is_same_user(connection) || !set_timeouts(connection) ||
        recv(connection, &id, sizeof id, 0) != sizeof id) {
        return;
    }
    for (uint64_t index = 0;; index++) {
        culvert_fd_message_t fd_message = {.descriptor = -1};
        if (fd_server->pack(fd_server->owner, id, index, &fd_message) != CULVERT_OK ||
            !deliver(connection, &fd_message)) {
            return;
        }
    }
}

static void *serve(void *argument)
{
    const culvert_fd_server_t *fd_server = argument;
    struct pollfd events[] = {{.fd = fd_server->stop, .events = POLLIN},
                              {.fd = fd_server->listener, .events = POLLIN}};
    while (poll(events, 2, -1) < 0 || events[0].revents == 0) {
        const int connection = accept4(fd_server->listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection >= 0) {
            answer(fd_server, connection);
            close(connection);
        } else {
            /* Out of descriptors, the listener stays readable. */
            poll(events, 1, 10);
        }
    }
    return NULL;
}

static void close_descriptors(const culvert_fd_server_t *fd_server)
{
    if (fd_server->listener >= 0) {
        close(fd_server->listener);
    }
    if (fd_server->stop >= 0) {
        close(fd_server->stop);
    }
}

culvert_status_t culvert_fd_server_start(culvert_fd_server_t *fd_server,
                                         culvert_pack_fd_message_t *pack, void *owner)
{
    if (fd_server->name != 0) {
        return CULVERT_OK;
    }
    uint64_t name = 0;
    if (getrandom(&name, sizeof name, 0) != sizeof name) {
        return system_failure("getrandom");
    }
    name |= 1;
    const struct sockaddr_un address = address_of(name);
    fd_server->pack = pack;
    fd_server->owner = owner;
    fd_server->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    fd_server->stop = eventfd(0, EFD_CLOEXEC);
    culvert_status_t status = CULVERT_OK;
    if (fd_server->listener < 0 || fd_server->stop < 0 ||
        bind(fd_server->listener, (const struct sockaddr *)&address, sizeof address) != 0 ||
        listen(fd_server->listener, SOMAXCONN) != 0) {
        status = system_failure("listen");
    }
    if (status != CULVERT_OK || (status = culvert_thread_start(&fd_server->thread, "culvert-fds",
                                                               serve, fd_server)) != CULVERT_OK) {
        close_descriptors(fd_server);
        return status;
    }
    fd_server->name = name;
    return CULVERT_OK;
}

void culvert_fd_server_stop(culvert_fd_server_t *fd_server)
{
    if (fd_server->name != 0 && eventfd_write(fd_server->stop, 1) == 0) {
        pthread_join(fd_server->thread, NULL);
        close_descriptors(fd_server);
        fd_server->name = 0;
    }
}

culvert_status_t culvert_fd_server_request(uint64_t name, uint64_t id, int *connection)
{
    const struct sockaddr_un address = address_of(name);
    *connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (*connection < 0) {
        return system_failure("socket");
    }
    culvert_status_t status = CULVERT_OK;
    if (!set_timeouts(*connection) ||
        TEMP_FAILURE_RETRY(
            connect(*connection, (const struct sockaddr *)&address, sizeof address)) != 0) {
        status = system_failure("connect");
    } else if (!is_same_user(*connection)) {
        status = CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "the buffer's owner is another user");
    } else if (send(*connection, &id, sizeof id, MSG_NOSIGNAL) != sizeof id) {
        status = system_failure("send");
    }
    if (status != CULVERT_OK) {
        close(*connection);
    }
    return status;
}

culvert_status_t culvert_fd_server_receive(int connection, culvert_fd_message_t *fd_message)
{
    control_t control;
    struct iovec data = {fd_message, sizeof *fd_message};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t received = TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC));
    fd_message->descriptor = -1;
    if (received < 0) {
        return system_failure("recvmsg");
    }
    if (message.msg_controllen >= CMSG_LEN(sizeof(int)) && control.header.cmsg_type == SCM_RIGHTS) {
        memcpy(&fd_message->descriptor, CMSG_DATA(&control.header), sizeof(int));
    }
    if (received == sizeof *fd_message && (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) == 0) {
        return CULVERT_OK;
    }
    if (fd_message->descriptor >= 0) {
        close(fd_message->descriptor);
    }
    return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                        "the owner could not export a chunk, or too many files are open");
}
