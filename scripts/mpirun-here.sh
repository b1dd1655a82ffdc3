#!/usr/bin/env bash
# Usage: mpirun-here.sh RANKS PROGRAM ARGUMENTS...
#
# Runs ranks on this host alone, through shared memory and loopback, even as root and with more ranks than cores.
# The settings are Open MPI's, and others ignore them. MPIEXEC names another launcher.

set -euo pipefail

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_osc=sm
export OMPI_MCA_btl="${OMPI_MCA_btl:-self,vader}"
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
export OMPI_MCA_btl_vader_single_copy_mechanism=none # containers may forbid reading another process's memory
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe # Open MPI 5's name for it
export OMPI_MCA_hwloc_base_binding_policy=none

exec "${MPIEXEC:-mpirun}" -n "$@"
