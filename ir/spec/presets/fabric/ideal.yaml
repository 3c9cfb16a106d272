# No limit between nodes but each device's NIC
name: ideal
