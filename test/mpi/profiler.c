/* Listens to NVTX as a profiler does, and prints what it hears. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static nvtxDomainHandle_t create_domain(const char *name)
{
    static char domain;
    printf("nvtx domain %s\n", name);
    return (nvtxDomainHandle_t)(void *)&domain;
}

static nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    static nvtxRangeId_t last;
    (void)domain;
    printf("nvtx start %s\n", event->message.ascii);
    return ++last;
}

static void end_range(nvtxDomainHandle_t domain, nvtxRangeId_t range)
{
    (void)domain;
    printf("nvtx end %llu\n", (unsigned long long)range);
}

static void mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    printf("nvtx mark %s\n", event->message.ascii);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) {
        return 0;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start_range;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end_range;
    *table[NVTX_CBID_CORE2_DomainMarkEx] = (NvtxFunctionPointer)mark;
    return 1;
}
#endif
