#include "coll/selection.h"

#include "common/runtime.h"
#include "ompi/mca/coll/base/base.h"

extern const mca_coll_base_component_t culvert_ompi_coll_component;

bool culvert_coll_is_excluded;

static mca_base_component_list_item_t *take_out(opal_list_t *components)
{
    mca_base_component_list_item_t *item = NULL;
    OPAL_LIST_FOREACH(item, components, mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, "culvert") == 0) {
            opal_list_remove_item(components, &item->super);
            return item;
        }
    }
    return NULL;
}

int culvert_coll_take_first_place(void)
{
    mca_base_framework_t *framework = &ompi_coll_base_framework;
    const char *selection = framework->framework_selection;
    mca_base_component_list_item_t *item = take_out(&framework->framework_components);
    /* A list of components to include was probably written before Culvert was installed. */
    culvert_coll_is_excluded = item == NULL && selection != NULL && selection[0] == '^';
    const bool registered = item != NULL;
    if (item == NULL && (item = OBJ_NEW(mca_base_component_list_item_t)) == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    /* Of components with the same priority, the last in the list is on top. */
    opal_list_append(&framework->framework_components, &item->super);
    if (registered) {
        return OMPI_SUCCESS;
    }
    item->cli_component = &culvert_ompi_coll_component.collm_version;
    return culvert_ompi_register(item->cli_component);
}
