package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addReservationRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/reservations", Summary: "Create an advance reservation", Access: Admins,
	}, s.createReservation)
	Handle(s, Route{
		Pattern: "GET /v1/reservations", Summary: "List the advance reservations, by start time", Access: Users,
	}, s.listReservations)
	Handle(s, Route{
		Pattern: "DELETE /v1/reservations/{name}", Summary: "Delete an advance reservation", Access: Admins,
	}, s.deleteReservation)
}

func (s *Server) createReservation(
	ctx context.Context, caller *Caller, input *struct{ Body client.ReservationRequest },
) (client.Reservation, error) {
	request := &input.Body
	if err := checkReservationRequest(request); err != nil {
		return client.Reservation{}, err
	}
	// The bound keeps the end time from saturating, so that a distant start is not rejected as a zero duration.
	startTime := min(messages.TimeOf(request.Start), messages.TimeOf(time.Now().AddDate(100, 0, 0)))
	reservation := messages.AdvanceReservation{
		Key: messages.AdvanceReservationKey{
			Name: messages.ReservationName(request.Name), Holder: messages.ReservationHolder(request.For),
		},
		StartTime: startTime, EndTime: startTime.Add(time.Duration(request.Duration)),
		Nodes: spec.ConvertNames[messages.NodeName](request.Nodes), Reason: request.Reason, CreatingUser: caller.User,
	}
	var err error
	if !request.AllNodes {
		reservation.Partitions, err = s.resolveReservedPartitions(ctx, request)
	}
	if err == nil {
		_, err = s.SendCommand(ctx, messages.Queues, &messages.CreateAdvanceReservation{Reservation: reservation})
	}
	if err != nil {
		return client.Reservation{}, err
	}
	list, err := s.listReservations(ctx, caller, nil)
	index := slices.IndexFunc(list.Reservations, func(r client.Reservation) bool { return r.Name == request.Name })
	if index < 0 { // The request failed, or the reservation has already ended.
		return convertReservation(&messages.AdvanceReservationView{Reservation: reservation}), err
	}
	return list.Reservations[index], nil
}

func checkReservationRequest(request *client.ReservationRequest) error {
	selectors := []bool{len(request.Nodes) > 0, request.Partition != "", request.AllNodes}
	switch {
	case len(slices.DeleteFunc(selectors, func(isSet bool) bool { return !isSet })) != 1:
		return messages.Invalid("pass exactly one of --node, --partition and --all-nodes")
	case request.Maintenance == (request.For != ""):
		return messages.Invalid("pass exactly one of --maintenance and --for")
	case len(request.Nodes) > messages.MaxReservedNodeNames:
		return messages.Invalid("--node lists %d nodes, which exceeds the limit of %d; use --partition or --all-nodes",
			len(request.Nodes), messages.MaxReservedNodeNames)
	}
	return nil
}

// resolveReservedPartitions returns the value of AdvanceReservation.Partitions. It rejects an unknown node, and a
// partition without nodes.
func (s *Server) resolveReservedPartitions(
	ctx context.Context, request *client.ReservationRequest,
) ([]messages.Partition, error) {
	query := &messages.ListNodes{}
	if request.Partition != "" {
		query.Partition, query.Limit = cmp.Or(spec.ParsePartition(request.Partition), "default"), 1
	}
	list, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), query)
	switch {
	case err != nil:
		return nil, err
	case request.Partition != "" && len(list.Nodes) == 0:
		return nil, messages.Invalid("partition %.100q has no nodes; `heddle node list` lists them", request.Partition)
	case request.Partition != "":
		return []messages.Partition{list.Nodes[0].Info.Partition}, nil
	}
	partitionByNode := make(map[string]messages.Partition, len(list.Nodes))
	for i := range list.Nodes {
		partitionByNode[string(list.Nodes[i].Info.Name)] = list.Nodes[i].Info.Partition
	}
	var partitions []messages.Partition
	for _, name := range request.Nodes {
		partition, exists := partitionByNode[name]
		if !exists {
			return nil, messages.Invalid("unknown node %.100q; `heddle node list` lists the nodes", name)
		}
		partitions = append(partitions, partition)
	}
	slices.Sort(partitions)
	return slices.Compact(partitions), nil
}

func (s *Server) listReservations(ctx context.Context, _ *Caller, _ *struct{}) (client.ReservationList, error) {
	list, err := Ask[*messages.AdvanceReservationViews](ctx, s, messages.PlannerAt(0), &messages.ListAdvanceReservations{})
	if err != nil {
		return client.ReservationList{}, err
	}
	return client.ReservationList{Reservations: mapSlice(list.Views, convertReservation)}, nil
}

type reservationPath struct {
	Name string `path:"name" maxLength:"255"`
}

func (s *Server) deleteReservation(ctx context.Context, caller *Caller, input *reservationPath) (Done, error) {
	name := messages.ReservationName(input.Name)
	if err := messages.CheckName("reservation", name); err != nil {
		return Done{}, err
	}
	request := &messages.DeleteAdvanceReservation{RequestingUser: caller.User, Name: name}
	_, err := AskOnce[*messages.Done](ctx, s, messages.Queues, request)
	return Done{}, err
}

func convertReservation(view *messages.AdvanceReservationView) client.Reservation {
	r := &view.Reservation
	summary := convertNodeReservation(r)
	reservation := client.Reservation{
		ReservationRequest: client.ReservationRequest{
			Name: summary.Name, Start: summary.Start, Duration: client.Duration(r.EndTime.Sub(r.StartTime)),
			Nodes: spec.ConvertNames[string](r.Nodes), AllNodes: len(r.Nodes)+len(r.Partitions) == 0,
			Maintenance: summary.For == "", For: summary.For, Reason: r.Reason,
		},
		End: summary.End, Active: summary.Active, CreatedBy: string(r.CreatingUser), NodeCount: view.NodeCount,
		OverlappingTasks: view.OverlappingTaskCount,
	}
	if len(r.Nodes) == 0 && len(r.Partitions) > 0 {
		reservation.Partition = cmp.Or(string(r.Partitions[0]), "default")
	}
	for _, id := range view.OverlappingApps {
		reservation.OverlappingJobs = append(reservation.OverlappingJobs, client.AppID(id.String()))
	}
	return reservation
}

func convertNodeReservation(r *messages.AdvanceReservation) client.NodeReservation {
	return client.NodeReservation{
		Name: string(r.Key.Name), Start: r.StartTime.Std(), End: r.EndTime.Std(),
		Active: r.StartTime <= messages.TimeOf(time.Now()), For: string(r.Key.Holder), Reason: r.Reason,
	}
}
