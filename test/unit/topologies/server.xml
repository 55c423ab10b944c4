<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0x3" allowed_nodeset="0x3">
    <info name="Description" value="Made for this test: four PCIe switches, each with two GPUs and two NICs"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" local_memory="68719476736"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-1f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[11-16]" pci_busid="0000:10:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[12-16]" pci_busid="0000:11:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_0" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[15-15]" pci_busid="0000:12:02.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:15:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[16-16]" pci_busid="0000:12:03.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:16:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_1" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[20-2f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[21-26]" pci_busid="0000:20:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[22-26]" pci_busid="0000:21:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:23:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:24:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_2" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[25-25]" pci_busid="0000:22:02.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:25:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[26-26]" pci_busid="0000:22:03.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:26:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_3" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" local_memory="68719476736"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[30-3f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[31-36]" pci_busid="0000:30:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[32-36]" pci_busid="0000:31:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[33-33]" pci_busid="0000:32:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:33:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[34-34]" pci_busid="0000:32:01.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:34:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_4" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[35-35]" pci_busid="0000:32:02.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:35:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[36-36]" pci_busid="0000:32:03.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:36:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_5" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[40-4f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[41-46]" pci_busid="0000:40:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[42-46]" pci_busid="0000:41:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[43-43]" pci_busid="0000:42:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:43:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[44-44]" pci_busid="0000:42:01.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:44:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_6" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[45-45]" pci_busid="0000:42:02.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:45:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[46-46]" pci_busid="0000:42:03.0" pci_type="0604 [1000:c030] [0000:0000] b0">
              <object type="PCIDev" pci_busid="0000:46:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
                <object type="OSDev" name="mlx5_7" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
