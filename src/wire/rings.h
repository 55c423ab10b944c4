/*
 * A wire that carries small packets within a node through rings, and gives all else to another
 * wire.
 *
 * Each process keeps its incoming rings in one anonymous file, which only its own user can open, by
 * way of /proc, and which vanishes with it. A sender claims a ring when it connects. If it cannot,
 * it uses the other wire throughout.
 */
#ifndef CULVERT_WIRE_RINGS_H
#define CULVERT_WIRE_RINGS_H

#include "wire/wire.h"

/* Replaces `*wire` with one that owns it. On failure it is destroyed. */
culvert_status_t culvert_rings_create(size_t ring_count, culvert_wire_t **wire);

#endif
