/* Checks of Culvert's own state, which --enable-assertions switches on. Input from users and peers
 * is checked in every build.
 */
#ifndef CULVERT_BASE_ASSERT_H
#define CULVERT_BASE_ASSERT_H

#ifdef CULVERT_ASSERTIONS
#include <assert.h>
#define CULVERT_ASSERT(condition) assert(condition)
#else
#define CULVERT_ASSERT(condition) ((void)sizeof(condition))
#endif

#endif
