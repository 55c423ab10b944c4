/* Runs a program that is a module, as Python runs mpi4py: MPI is loaded late, and locally. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    void *module = count > 1 ? dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*run)(int, char **) = module != NULL ? dlsym(module, "main") : NULL;
    if (run == NULL) {
        fprintf(stderr, "%s\n", count > 1 ? dlerror() : "usage: module_host MODULE ARGUMENT...");
        return 1;
    }
    return run(count - 1, arguments + 1);
}
